"""The one run of `offpath train`, and its folder. Loads without torch."""

import json
from dataclasses import dataclass, replace
from typing import Any

from offpath_bench.algorithms.registry import find_algorithm
from offpath_bench.data.logs.dataset import Logs, Steps
from offpath_bench.data.logs.loaded import read_for
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import IN_MEMORY, LogsRecipe
from offpath_bench.matrix.file import Matrix, checked_matrix
from offpath_bench.matrix.plan import task_runs
from offpath_bench.matrix.sweeps import count_variants
from offpath_bench.runs.builders import is_unfiled
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.learned import Learned
from offpath_bench.runs.run import Run
from offpath_bench.support.errors import UserError, require_count
from offpath_bench.support.ownership import set_aside
from offpath_bench.tasks.catalog import NO_TASK, mask_warnings

DEFAULT_UPDATES = 20_000


@dataclass(frozen=True)
class Order:
    """What a user asks for, still unchecked. None stands for what was left out."""

    source: Any
    reading: Reading
    task: str | None
    algorithm: str | None
    options: dict[str, Any]
    updates: int
    seed: int
    online_steps: int


@dataclass(frozen=True)
class SingleRun:
    run: Run
    steps: Steps
    # As they were read, if the run has a source.
    logs: Logs | None
    # Those that the user has not been given yet.
    warnings: list[str]
    start: Learned | None = None

    def begin(self, folder: RunFolder) -> Run:
        """Put into the folder all that the training reads, and return the run that reads it."""
        if folder.is_finished():
            reason = (
                f"{folder.policy_path} is gone or damaged, so training starts again and replaces the result"
            )
            set_aside([folder.result_path, folder.settings_path, folder.path / "curve.csv"], reason)
        run = folder.start_with_data(self.run, self.steps)
        if self.start:
            self.start.write_arrays(folder.first)
        return run


def plan_single(order: Order) -> SingleRun:
    if order.online_steps:
        raise UserError("online steps go on from a finished run; give one as `start`, or with --from")
    if order.source is None or order.algorithm is None:
        raise UserError("training needs logs and an algorithm, unless it goes on from a run")
    settings = order.algorithm, order.options, order.updates, order.seed
    # Bad settings are refused before a large source is read.
    _matrix(*settings, order.task or NO_TASK)
    chosen = find_algorithm(order.algorithm)
    read = read_for(order.source, order.reading, order.task, "continuous" not in chosen.paper, chosen.clones)
    run = plan_run(read.recipe, *settings)
    return SingleRun(run, read.logs.steps, read.logs, read.new_warnings + mask_warnings(run.task))


def plan_run(recipe: LogsRecipe, algorithm: str, options: dict[str, Any], updates: int, seed: int) -> Run:
    """With the algorithm's preset for logs, and in the recipe's task. No file is read."""
    matrix = _matrix(algorithm, options, updates, seed, recipe.task)
    (run,) = task_runs(matrix, matrix.grid[0], recipe.task, recipe)
    if run.skip_reason:
        choices = (
            "continuous" not in find_algorithm(algorithm).paper
            and not recipe.spaces.actions.choices
            and recipe.task == NO_TASK
        )
        raise UserError(
            run.skip_reason + ". If they are choices, name their columns in --categorical" * choices
        )
    # Its revision would be the checksum of our own module.
    cell = replace(run.cell, revision=1) if is_unfiled(algorithm) else run.cell
    return replace(run, cell=cell, alone=True)


def _matrix(algorithm: str, options: dict[str, Any], updates: int, seed: int, task: str) -> Matrix:
    chosen = find_algorithm(algorithm)
    if not chosen.offline:
        raise UserError(f"{algorithm} needs to collect its own data")
    options, updates, seed = plain_options(options), require_count("updates", updates), _as_in_toml(seed)
    if count_variants(options) > 1:
        raise UserError("an option has several values; a sweep needs a matrix")
    grid = {
        "algorithms": [algorithm],
        "tasks": [task],
        "updates": updates,
        "data": {"source": IN_MEMORY},
        "fqe": {"updates": 0},
        "options": {algorithm: chosen.logs_preset(updates) | options},
    }
    return checked_matrix({"name": "train", "seeds": [seed], "grid": [grid]}, "bad settings")


def plain_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, dict):
        raise UserError(f"options must be a dict, got {options!r}")
    return dict(_as_in_toml(options))


def _as_in_toml(settings: Any) -> Any:
    """Tuples become lists, and NumPy's numbers Python's."""

    def plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise UserError(f"a setting is a number, text or a list of them, not a {type(value).__name__}")
        return value.tolist()

    return json.loads(json.dumps(settings, default=plain))
