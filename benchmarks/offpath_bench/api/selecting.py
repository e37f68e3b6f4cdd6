"""From a log to a chosen policy. Loads without torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from offpath_bench.data.logs.loaded import read_for_any_actions
from offpath_bench.data.logs.reading import Reading, checked_reading
from offpath_bench.evaluation.settings import FQE_GAMMA, Judging
from offpath_bench.matrix.jobs import Setup
from offpath_bench.support.devices import default_workers, resolve_devices
from offpath_bench.support.errors import require_count
from offpath_bench.support.notices import notices_as_warnings
from offpath_bench.support.ownership import locked
from offpath_bench.support.problems import checked
from offpath_bench.support.threads import like_a_command
from offpath_bench.training.method import CHECKPOINT_SECONDS, require_checkpoint_seconds

if TYPE_CHECKING:
    from offpath_bench.data.logs.buffer import LoadedLogs
    from offpath_bench.data.logs.sources import LogSource
    from offpath_bench.selection.outcome import Outcome
    from offpath_bench.selection.plan import Plan
    from offpath_bench.selection.selection import Selection


def select(
    logs: "LoadedLogs | LogSource",
    *,
    out: str | Path | None = None,
    updates: int | None = None,
    gamma: float = FQE_GAMMA,
    horizon: int | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    **reading: Any,
) -> "Selection":
    """Train candidates, choose one, and judge it on episodes that were kept apart, as `offpath select` does.

    The result has `table`, `best`, `verdict`, `explanation` and `estimates`. `logs` is what `load_logs`
    returns, or any source that it takes, with its options as further arguments. `updates` are each
    candidate's; by default they follow from the logs.

    Without `out`, it works on one core and writes no file. With it, `workers` processes train the candidates,
    and the same call resumes.
    """
    import torch

    from offpath_bench.selection.outcome import conclude
    from offpath_bench.selection.selection import Selection
    from offpath_bench.selection.training import train_here

    devices = resolve_devices(str(device))
    require_checkpoint_seconds(checkpoint_seconds)
    with like_a_command(), notices_as_warnings():
        plan = plan_selection(logs, checked_reading(reading), updates, gamma, horizon, seed)
        if out is None:
            return Selection._of(conclude(plan, train_here(plan, torch.device(devices[0]))))
        with locked(Path(out)):
            return Selection._of(select_in(Path(out), plan, devices, workers, checkpoint_seconds))


def plan_selection(
    logs: Any, reading: Reading, updates: int | None, gamma: float, horizon: int | None, seed: int
) -> "Plan":
    settings = checked(Judging, {"gamma": gamma, "horizon": horizon, "seed": seed})
    updates = None if updates is None else require_count("updates", updates)
    read = read_for_any_actions(logs, reading)
    from offpath_bench.selection.plan import Plan

    return Plan.of(read, settings, updates)


def select_in(
    out: Path, plan: "Plan", devices: list[str], workers: int | None, checkpoint_seconds: float
) -> "Outcome":
    from offpath_bench.selection.folder import SelectionFolder
    from offpath_bench.selection.outcome import conclude
    from offpath_bench.selection.training import train_in_workers

    folder, count = (
        SelectionFolder(out),
        default_workers(devices) if workers is None else require_count("workers", workers),
    )
    folder.start(plan)
    trained = train_in_workers(
        plan, Setup(folder.candidates_path.resolve(), devices, count, checkpoint_seconds)
    )
    outcome = conclude(plan, trained, folder.remember)
    folder.finish(outcome)
    return outcome
