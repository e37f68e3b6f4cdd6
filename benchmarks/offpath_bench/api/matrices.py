"""Running a matrix. Pandas is imported only where it is needed, since every command loads this."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from offpath_bench.data.logs.locations import shown
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.matrix import subsets
from offpath_bench.matrix.file import load_matrix
from offpath_bench.matrix.jobs import Group, Setup, execute
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.report import PAGE_NAME
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.run import Run
from offpath_bench.support.devices import default_workers, resolve_devices
from offpath_bench.support.errors import UserError, require_count
from offpath_bench.support.files import slug
from offpath_bench.support.notices import notices_as_warnings, notify
from offpath_bench.support.ownership import locked
from offpath_bench.training.method import (
    CHECKPOINT_SECONDS,
    Compile,
    LoggerName,
    Method,
    Precision,
    require_checkpoint_seconds,
    require_logger_name,
    require_method,
)

if TYPE_CHECKING:
    import pandas as pd

    from offpath_bench.matrix.results.tables import Results

MAX_FAILURES_SHOWN = 10


class RunsFailed(RuntimeError):
    """Some runs have no result. `leaderboard` has those of the others."""

    leaderboard: "pd.DataFrame"


def run_matrix(
    matrix: str | Path,
    *,
    out: str | Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    only: str | Sequence[str] = (),
    shard: str | None = None,
    done: str | Path | Sequence[str | Path] = (),
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    logger: LoggerName | None = None,
    compile: Compile = "auto",
    precision: Precision = "float32",
) -> "pd.DataFrame":
    """Train what a bundled matrix or a TOML file still lacks, and return the leaderboard.

    The arguments are the flags of `offpath run`. Without `out`, the runs go to a temporary folder, which is
    removed; the datasets that they make still go to the cache. Workers do not run the calling script, so a
    builder or a task of your own must be in a module that they can import.

    Bad input raises a `ValueError`, and a skip or an assumption about the data gives a warning. If runs fail,
    the others are finished and written, and then a `RuntimeError` is raised that has their `leaderboard`.
    """
    import pandas as pd

    method = Method(compile, precision, logger)
    require_method(compile, precision)
    require_logger_name(logger)
    require_checkpoint_seconds(checkpoint_seconds)
    workers = None if workers is None else require_count("workers", workers)
    sources = [Path(each) for each in ([done] if isinstance(done, str | Path) else done)]
    with notices_as_warnings(), ExitStack() as stack:
        part = Part.of(str(matrix), [only] if isinstance(only, str) else only, shard)
        _require_importable(part.chosen)
        devices = resolve_devices(device)
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="offpath-")) if out is None else out)
        setup = prepare(part, folder, devices, workers, checkpoint_seconds, method, sources)
        stack.enter_context(locked(folder))
        for skip in skips(part.chosen):
            notify(skip)
        failed = carry_out(part, folder, setup).failed
        board = pd.read_csv(folder / "leaderboard.csv")
        if failed:
            error = RunsFailed(_describe(failed, folder))
            error.leaderboard = board
            raise error
        return board


@dataclass(frozen=True)
class Part:
    """What one call takes on: of all `planned` runs those of its `shard`, and of these the `chosen`."""

    matrix: str
    folder_name: str
    planned: list[Run]
    shard: list[Run]
    chosen: list[Run]

    @classmethod
    def of(cls, matrix: str, only: Sequence[str], shard: str | None) -> Self:
        loaded = load_matrix(matrix)
        planned = plan_runs(loaded)
        runs, name, named = planned, slug(loaded.name), {run.id for run in subsets.only(planned, list(only))}
        if shard is not None:
            number, count = subsets.parse_shard(shard)
            runs, name = subsets.shard(runs, number, count), f"{name}-{number}-of-{count}"
        return cls(loaded.name, name, planned, runs, [run for run in runs if run.id in named])


@dataclass(frozen=True)
class Start:
    setup: Setup
    earlier: "Results"
    # The ids of finished runs that have a row in the folder's tables, and nothing else.
    rows_alone: frozenset[str]
    missing: list[Group]


@dataclass(frozen=True)
class Outcome:
    setup: Setup
    leaderboard: "pd.DataFrame"
    failed: list[Run]


def prepare(
    part: Part,
    out: Path,
    devices: list[str],
    workers: int | None,
    checkpoint_seconds: float,
    method: Method,
    done: list[Path],
) -> Setup:
    """Checks `out`, and writes nothing yet."""
    if (out / PAGE_NAME).exists():
        raise UserError(f"{out} holds a report; to go on from it, pass --done {out} and another --out")
    from offpath_bench.matrix.results.folder import require_own_tables

    require_own_tables(out)
    workers = workers or default_workers(devices)
    return Setup(
        out.resolve(), devices, workers, checkpoint_seconds, method, _finished_ids(done, part.matrix)
    )


def carry_out(
    part: Part, out: Path, setup: Setup, announce: Callable[[Start], None] | None = None, trains: bool = True
) -> Outcome:
    """Train what is missing, and write the tables. The caller holds the lock on `out`."""
    from offpath_bench.matrix.results.folder import write_plan, write_results
    from offpath_bench.matrix.results.gather import gather, without_folders

    earlier = gather(part.planned, part.shard, out)
    notify_of_notes(earlier)
    # The new plan may no longer list the folders of runs that ended after the last command did.
    if earlier.scored.empty:
        write_plan(earlier.plan, out)
    else:
        write_results(earlier, out)
    rows_alone = without_folders(earlier, out) - setup.done
    setup = replace(setup, done=setup.done | rows_alone)
    notify_of_data(part.chosen)
    missing = setup.unfinished_groups(part.planned, part.chosen) if trains else []
    if announce:
        announce(Start(setup, earlier, rows_alone, missing))
    if missing:
        execute(missing, setup)
    failed = [run for run in part.chosen if run.id not in setup.done and RunFolder.of(run, out).has_failed()]
    return Outcome(setup, write_results(gather(part.planned, part.shard, out), out), failed)


def notify_of_data(runs: list[Run]) -> None:
    for logs in dict.fromkeys(run.cell.dataset for run in runs):
        if isinstance(logs, LogsRecipe):
            for warning in logs.warnings:
                notify(f"{Path(shown(logs.source)).name}: {warning}")


def notify_of_notes(results: "Results") -> None:
    for note in results.notes:
        notify(note)


def skips(runs: list[Run]) -> list[str]:
    lines = (
        f"skipped {run.cell.task} {run.cell.regime} {run.cell.algorithm}: {run.skip_reason}"
        for run in runs
        if run.skip_reason
    )
    return list(dict.fromkeys(lines))


def _finished_ids(sources: list[Path], matrix: str) -> frozenset[str]:
    if not sources:
        return frozenset()
    from offpath_bench.matrix.results.merge import merge

    notify_of_notes(results := merge(sources))
    return frozenset(results.scored["run_id"][results.scored["matrix"] == matrix.strip()])


def _require_importable(runs: list[Run]) -> None:
    for name in (name for run in runs for name in (run.cell.algorithm, run.cell.task)):
        if name.startswith("__main__:"):
            raise UserError(f"workers do not run the calling script, so move {name!r} to a module of its own")


def _describe(failed: list[Run], out: Path) -> str:
    """With a traceback, since the folder that holds it may be about to go."""
    folders = {run.label: RunFolder.of(run, out) for run in failed[:MAX_FAILURES_SHOWN]}
    reasons = [f"  {label}: {result.reason}" for label, each in folders.items() if (result := each.result())]
    first = folders[failed[0].label].error_path
    details = ["The first one's error:", first.read_text("utf-8")] if first.exists() else []
    return "\n".join([f"{len(failed):,} run(s) failed:", *reasons, *details])
