"""From a matrix to its runs. Loads without torch."""

import json
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.datasets.recipe import DatasetRecipe
from offpath_bench.errors import UserError
from offpath_bench.experts.catalog import find_expert
from offpath_bench.files import digest
from offpath_bench.matrix import Grid, Matrix
from offpath_bench.regimes import REGIMES
from offpath_bench.tasks import Task, find_task

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Cell:
    """All that determines a run's result but its seed."""

    algorithm: str
    revision: int
    task: str
    time_limit: int
    regime: str
    dataset: DatasetRecipe | None
    updates: int
    evaluations: int
    evaluation_episodes: int
    options: dict[str, Any]


@dataclass(frozen=True)
class Run:
    matrix: str
    cell: Cell
    seed: int
    # The settings that differ from the defaults.
    variant: str
    skip_reason: str | None

    @property
    def id(self) -> str:
        return digest([asdict(self.cell), self.seed])

    @property
    def label(self) -> str:
        return f"{self.cell.task} {self.cell.regime} {self.cell.algorithm} seed {self.seed}"


def plan_runs(matrix: Matrix) -> list[Run]:
    """Every run, the skipped ones too. A run that two grids name is planned once."""
    total = len(matrix.seeds) * sum(
        len(grid.tasks) * len(grid.regimes) * len(grid.algorithms) for grid in matrix.grid
    )
    if total > MAX_RUNS:
        raise UserError(f"the matrix has {total:,} runs, and the limit is {MAX_RUNS:,}")
    runs = [
        run
        for grid in matrix.grid
        for task, regime, algorithm in product(grid.tasks, grid.regimes, grid.algorithms)
        for run in _cell_runs(matrix, grid, find_task(task), regime, algorithm)
    ]
    return list({run.id: run for run in runs}.values())


def _cell_runs(matrix: Matrix, grid: Grid, task: Task, regime: str, name: str) -> list[Run]:
    algorithm, mixture = ALGORITHMS[name], REGIMES[regime].mixture
    needs_expert = mixture is not None and mixture.needs_expert
    expert = find_expert(task.name) if needs_expert else None
    reason = None
    if task.unsupported:
        reason = f"{task.name} is not supported: {task.unsupported}"
    elif obstacle := algorithm.why_impossible(task, online=mixture is None):
        reason = f"{name} {obstacle}"
    elif needs_expert and expert is None:
        advice = f"; train one with: offpath expert {task.name}" if task.actions == "continuous" else ""
        reason = f"{regime} needs an expert, and {task.name} has none{advice}"

    dataset = None
    if mixture is not None and reason is None:
        weights = expert.record()["weights_sha256"] if expert else None
        dataset = DatasetRecipe(
            task.name, task.time_limit, regime, grid.dataset_steps, grid.dataset_seed, weights
        )
    defaults = algorithm.defaults(task)
    options = algorithm.options(**defaults | grid.options.get(name, {})).model_dump()
    scoring = {"evaluations": grid.evaluations, "evaluation_episodes": grid.evaluation_episodes}
    cell = Cell(
        name,
        algorithm.revision,
        task.name,
        task.time_limit,
        regime,
        dataset,
        grid.updates,
        **scoring,
        options=options,
    )
    defaults |= {key: Grid.model_fields[key].default for key in scoring}
    changed = [
        f"{key}={json.dumps(value, separators=(',', ':'))}"
        for key, value in (options | scoring).items()
        if value != defaults[key]
    ]
    return [Run(matrix.name, cell, seed, " ".join(changed) or "default", reason) for seed in matrix.seeds]
