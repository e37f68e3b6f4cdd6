"""Judging a policy, from logs or in a task. Loads without torch."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offpath_bench.data.logs.loaded import read_for_any_actions
from offpath_bench.data.logs.reading import Reading, checked_reading
from offpath_bench.evaluation.settings import EPISODES, FQE_GAMMA, FQE_UPDATES, Judging
from offpath_bench.support.errors import UserError, require_count
from offpath_bench.support.notices import notices_as_warnings, notify
from offpath_bench.support.problems import checked
from offpath_bench.support.progress import progress_of
from offpath_bench.support.threads import like_a_command
from offpath_bench.tasks.catalog import find_task

if TYPE_CHECKING:
    import pandas as pd

    from offpath_bench.algorithms.blueprint import Builder
    from offpath_bench.data.logs.buffer import LoadedLogs
    from offpath_bench.data.logs.sources import LogSource
    from offpath_bench.runs.contents import Contents
    from offpath_bench.runs.trained import TrainedRun


def evaluate(
    policy: "TrainedRun | str | Path | Callable[[pd.DataFrame], Any]",
    logs: "LoadedLogs | LogSource | None" = None,
    *,
    gamma: float = FQE_GAMMA,
    horizon: int | None = None,
    updates: int = FQE_UPDATES,
    seed: int = 0,
    task: str | None = None,
    episodes: int = EPISODES,
    builder: "Builder | None" = None,
    **reading: Any,
) -> "pd.DataFrame":
    """Say whether a policy beats the logger, in a table with one row for each estimator.

    `policy` is a run, its folder, or a function from a DataFrame of observations to their actions. `logs` is
    what `load_logs` returns, or any source that it takes, with its options as further arguments. A run needs
    none: it is judged on the episodes that `select` held out, or else on those that it was trained on.

    With a `task`, a run plays so many `episodes` there instead, and the one row has its measured return.
    """
    import pandas as pd

    from offpath_bench.evaluation.tables import estimates_table
    from offpath_bench.runs import judging
    from offpath_bench.runs.trained import contents_of

    settings = checked(Judging, {"gamma": gamma, "horizon": horizon, "updates": updates, "seed": seed})
    how = checked_reading(reading)
    require_one_way(task, logs, how, horizon)
    with like_a_command(), notices_as_warnings(), progress_of("judging the policy") as report:
        if not callable(policy):
            contents = contents_of(policy, builder)
            if task:
                found = measure(contents, task, episodes, settings)
                for warning in found.pop("warnings"):
                    notify(warning)
                return pd.DataFrame([{"estimator": found.pop("method"), **found}])
            hearing = judging.of_run(contents, logs, how, settings.seed, report)
        elif logs is None:
            raise UserError("a function is judged on logs; give them as the second argument")
        else:
            hearing = judging.of_function(policy, read_for_any_actions(logs, how).logs)
        return estimates_table(*hearing.judged(settings, report))


def require_one_way(task: str | None, logs: Any, reading: Reading, horizon: int | None) -> None:
    if task and (logs is not None or horizon):
        raise UserError("a task measures whole episodes, so it goes with neither logs nor a horizon")
    if logs is None and reading.model_fields_set:
        raise UserError(f"{min(reading.model_fields_set)} says how to read logs, and none are given")


def measure(contents: "Contents", task: str, episodes: int, settings: Judging) -> dict[str, Any]:
    from offpath_bench.runs.rollouts import rolled_out

    count = require_count("episodes", episodes)
    return rolled_out(contents, find_task(task), count, settings.gamma, settings.seed)
