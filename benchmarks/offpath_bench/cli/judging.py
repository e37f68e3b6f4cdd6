"""The commands that judge a policy, and choose one."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from offpath_bench.api.judging import measure, require_one_way
from offpath_bench.api.selecting import plan_selection, select_in
from offpath_bench.cli.common import AsJson, CheckpointSeconds, Device, Seed, Workers, owning
from offpath_bench.cli.display_judgement import show_estimates, show_plan, show_returns, show_selection
from offpath_bench.cli.reading import SourceNames, with_reading_flags
from offpath_bench.cli.stored import Builder, Folder, checked_builder
from offpath_bench.data.logs.reading import Reading
from offpath_bench.evaluation.settings import EPISODES, FQE_GAMMA, FQE_UPDATES, Judging
from offpath_bench.support.devices import resolve_devices, use_one_thread
from offpath_bench.support.problems import checked
from offpath_bench.support.progress import progress_of
from offpath_bench.training.method import CHECKPOINT_SECONDS

if TYPE_CHECKING:
    import pandas as pd

Gamma = Annotated[float, typer.Option(help="The discount; 1 for none.")]
Steps = Annotated[
    int | None, typer.Option(metavar="N", help="The steps of an episode that count. [default: by the data]")
]


@with_reading_flags
def evaluate(
    folder: Folder,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Roll the policy out in this task.")] = None,
    episodes: Annotated[int, typer.Option(min=1, max=10_000, help="With --task: their number.")] = EPISODES,
    updates: Annotated[int, typer.Option(min=1, max=10**9, help="The most that a fit takes.")] = FQE_UPDATES,
    gamma: Gamma = FQE_GAMMA,
    seed: Seed = 0,
    builder: Builder = None,
    as_json: AsJson = False,
    logs: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Judge on these logs, read as the run's were. May be repeated."),
    ] = None,
    horizon: Steps = None,
    *,
    reading: Reading,
) -> None:
    """Say from logs whether a policy beats what made them. With --task, measure its return."""
    settings = checked(Judging, {"gamma": gamma, "horizon": horizon, "updates": updates, "seed": seed})
    require_one_way(task, logs or None, reading, horizon)
    # A simulator or a builder may print.
    with redirect_stdout(sys.stderr):
        function = checked_builder(folder, builder)
        use_one_thread()
        from offpath_bench.evaluation.tables import estimates_table
        from offpath_bench.runs.contents import Contents
        from offpath_bench.runs.judging import endless_estimate, of_run

        contents = Contents.load(folder, builder=function)
        if task:
            found = measure(contents, task, episodes, settings)
        else:
            with progress_of("judging the policy") as report:
                hearing = of_run(contents, logs or None, reading, seed, report)
                table = estimates_table(*hearing.judged(settings, report))
            if as_json:
                with progress_of("fitted Q evaluation with no horizon") as report:
                    endless = endless_estimate(contents, hearing.steps, settings, report)
                found = {"method": "fqe", **asdict(endless), **_as_json(table)}
    if as_json:
        print(json.dumps(found, indent=2))
    elif task:
        show_returns(found)
    else:
        show_estimates(table)


@with_reading_flags
def select(
    source: SourceNames,
    out: Annotated[Path, typer.Option(help="The output folder. The same command resumes it.")],
    updates: Annotated[
        int | None, typer.Option(min=1, help="Each candidate's gradient steps. [default: by the data]")
    ] = None,
    gamma: Gamma = FQE_GAMMA,
    horizon: Steps = None,
    seed: Seed = 0,
    device: Device = "auto",
    workers: Workers = None,
    checkpoint_seconds: CheckpointSeconds = CHECKPOINT_SECONDS,
    *,
    reading: Reading,
) -> None:
    """Train candidates on a source, choose one, and say whether it beats what made the logs."""
    devices = resolve_devices(device)
    use_one_thread()
    plan = plan_selection(source, reading, updates, gamma, horizon, seed)
    with owning(out):
        show_plan(plan)
        outcome = select_in(out, plan, devices, workers, checkpoint_seconds)
    show_selection(outcome, out)


def _as_json(table: "pd.DataFrame") -> dict[str, Any]:
    """The deciding estimator's row, and each estimator's own figures."""
    rows: list[dict[Any, Any]] = table.astype(object).where(table.notna(), None).to_dict("records")
    own = [
        name for name in rows[0] if name.startswith(("estimator", "value", "gain", "effective", "reliable"))
    ]
    size = rows[-1]["effective_sample_size"]
    return rows[0] | {
        "effective_sample_size": size,
        "estimates": [{name: row[name] for name in own} for row in rows],
    }
