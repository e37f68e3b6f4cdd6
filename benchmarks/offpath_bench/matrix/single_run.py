"""The one run of `offpath train`, and its folder. Loads without torch."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from offpath_bench.algorithms.registry import find_algorithm
from offpath_bench.data.logs.dataset import Logs
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import LogsRecipe, read_source
from offpath_bench.matrix.file import checked_matrix
from offpath_bench.matrix.plan import task_runs
from offpath_bench.matrix.sweeps import count_variants
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.run import Run
from offpath_bench.support.errors import UserError
from offpath_bench.support.ownership import set_aside
from offpath_bench.tasks.catalog import NO_TASK

DEFAULT_UPDATES = 20_000


def plan_single(
    source: list[str],
    reading: Reading,
    task: str,
    algorithm: str,
    options: dict[str, Any],
    updates: int,
    seed: int,
) -> tuple[Run, Logs]:
    chosen = find_algorithm(algorithm)
    if not chosen.offline:
        raise UserError(f"{algorithm} needs to collect its own data")
    if count_variants(options) > 1:
        raise UserError("an option has several values; a sweep needs a matrix")
    grid = {
        "algorithms": [algorithm],
        "tasks": [task],
        "updates": updates,
        "data": {"source": source},
        "fqe": {"updates": 0},
        "options": {algorithm: chosen.logs_preset(updates) | options},
    }
    matrix = checked_matrix({"name": "train", "seeds": [seed], "grid": [grid]}, "bad settings")
    logs = read_source(source, reading, task, discrete="continuous" not in chosen.paper, clones=chosen.clones)
    (run,) = task_runs(matrix, matrix.grid[0], task, LogsRecipe.of(logs, source, reading, task))
    if run.skip_reason:
        choices = "continuous" not in chosen.paper and not logs.spaces.actions.choices and task == NO_TASK
        raise UserError(
            run.skip_reason + ". If they are choices, name their columns in --categorical" * choices
        )
    return replace(run, alone=True), logs


def require_own_folder(run: Run, out: Path) -> None:
    """So that neither another run nor a user's file is written over."""
    if not out.exists() or (out.is_dir() and all(each.name.startswith(".") for each in out.iterdir())):
        return
    with suppress(OSError, UserError, KeyError):
        if RunFolder(out).settings()["run_id"] == run.id:
            return
    raise UserError(f"{out} holds other files, or a run with other data or settings; choose another --out")


def keep_result_without_policy(folder: RunFolder) -> None:
    """Before it is trained again, perhaps to other figures."""
    if folder.is_finished():
        reason = f"{folder.policy_path} is gone or damaged, so training starts again and replaces the result"
        set_aside([folder.result_path, folder.settings_path, folder.path / "curve.csv"], reason)


def with_copied_data(run: Run, logs: Logs, folder: RunFolder) -> Run:
    """The folder then holds all that an estimate needs, wherever the source goes."""
    assert isinstance(run.cell.dataset, LogsRecipe)
    folder.start(run)
    logs.steps.save(folder.data_path)
    recipe = replace(run.cell.dataset, copy=str(folder.data_path))
    return replace(run, cell=replace(run.cell, dataset=recipe))
