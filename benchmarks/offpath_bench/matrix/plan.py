"""From a matrix to its runs. Loads without torch."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from offpath_bench.algorithms.registry import ALGORITHMS, find_algorithm
from offpath_bench.algorithms.spec import Algorithm
from offpath_bench.data.logs.recipe import LogsRecipe, read_source
from offpath_bench.evaluation.settings import FQE, Measurement
from offpath_bench.matrix.file import MEASUREMENT, Grid, Matrix
from offpath_bench.matrix.sweeps import count_variants, variants
from offpath_bench.regimes.catalog import REGIMES, Regime
from offpath_bench.regimes.experts.catalog import find_expert
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.run import Cell, Run, task_of
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task, mask_warnings

MAX_RUNS = 100_000


def plan_runs(matrix: Matrix) -> list[Run]:
    """Every run, the skipped ones too. A run that two grids name is planned once."""
    total = sum(
        len(grid.seeds or matrix.seeds)
        * len(grid.tasks)
        * len(grid.regimes)
        * count_variants(grid.options.get(name, {}))
        for grid in matrix.grid
        for name in grid.algorithms
    )
    if total > MAX_RUNS:
        raise UserError(f"the matrix has {total:,} runs, and the limit is {MAX_RUNS:,}")
    runs = [
        run
        for grid in matrix.grid
        for task in grid.tasks
        for run in task_runs(matrix, grid, task, _logs(grid, task))
    ]
    return list({(run.cell.id, run.seed): run for run in runs}.values())


def task_runs(matrix: Matrix, grid: Grid, task: str, logs: LogsRecipe | None) -> Iterator[Run]:
    found = task_of(task, logs)
    if logs:
        logs = replace(logs, warnings=logs.warnings + mask_warnings(found))
    for regime, algorithm in product(grid.regimes, grid.algorithms):
        yield from _cell_runs(matrix, grid, found, regime, algorithm, logs)


def _logs(grid: Grid, task: str) -> LogsRecipe | None:
    if grid.data is None:
        return None
    return LogsRecipe.of(read_source(grid.data.source, grid.data, task), grid.data.source, grid.data, task)


def _cell_runs(
    matrix: Matrix, grid: Grid, task: Task, regime: str, name: str, logs: LogsRecipe | None
) -> Iterator[Run]:
    has_reward = logs is None or logs.has_reward
    algorithm, reason = find_algorithm(name), _why_skipped(name, task, regime, has_reward)
    data = {"dataset": logs} if logs or reason else _data_settings(grid, task, regime)
    fqe = grid.fqe or (None if task.has_simulator else FQE())
    if fqe and (not fqe.updates or task.from_pcl_paper or REGIMES[regime].online or not has_reward):
        fqe = None
    measurement = {key: getattr(grid, key) for key in MEASUREMENT}
    preset = algorithm.paper_preset(task)
    for given in variants(grid.options.get(name, {})):
        defaults = preset | algorithm.switched_defaults(given)
        usual = defaults | vars(Measurement())
        options = algorithm.options(**defaults | given).model_dump()
        cell = Cell(
            algorithm=name,
            revision=algorithm.revision_on(task),
            task=task.name,
            task_revision=task.revision,
            time_limit=task.time_limit,
            regime=regime,
            updates=grid.updates,
            options=options,
            fqe=fqe.model_dump() if fqe else None,
            **data | measurement,
        )
        fitting = (
            {f"fqe.{key}": value for key, value in fqe.model_dump(exclude_defaults=True).items()}
            if fqe
            else {}
        )
        variant = " ".join(
            f"{key}={json.dumps(value, separators=(',', ':'))}"
            for key, value in (options | measurement | fitting).items()
            if value != usual.get(key)
        )
        for seed in grid.seeds or matrix.seeds:
            yield Run(matrix.name, cell, seed, variant or "default", reason, grid.seeds_together)


def _why_skipped(name: str, task: Task, regime_name: str, has_reward: bool) -> str | None:
    regime = REGIMES[regime_name]
    if task.unsupported:
        return f"{task.name} is not supported: {task.unsupported}"
    if obstacle := _why_impossible(find_algorithm(name), task, regime):
        return f"{name} {obstacle}"
    if not has_reward and not find_algorithm(name).clones:
        cloners = [key for key, each in ALGORITHMS.items() if each.clones and task.kind in each.paper]
        return f"{name} needs a reward, and the logs have none; clone them with {' or '.join(cloners)}"
    if regime.ddpg_noise is not None and task.kind != "continuous":
        return f"{regime_name} comes from DDPG, which needs continuous actions"
    if _needs_expert(task, regime) and find_expert(task.name) is None:
        advice = f"; train one with: offpath expert {task.name}" if task.kind == "continuous" else ""
        return f"{regime_name} needs a trained expert, and {task.name} has none{advice}"
    return None


def _why_impossible(algorithm: Algorithm, task: Task, regime: Regime) -> str | None:
    actions = "continuous" if task.kind == "continuous" else "discrete"
    if actions not in algorithm.paper:
        return f"cannot take {actions} actions, which {task.name if task.has_simulator else 'the data'} has"
    if task.kind not in algorithm.paper:
        return f"has no {'table' if task.kind == 'tree' else 'memory'}, which {task.name} needs"
    if regime.online and not algorithm.online:
        return "needs a dataset"
    if not regime.online and not algorithm.offline:
        return "needs to collect its own data"
    if regime.demonstrations and not (
        algorithm.takes_demonstrations and (task.from_pcl_paper or algorithm.replay == "plain")
    ):
        return f"keeps no replay of whole episodes on {task.name}, which the demonstrations would join"
    return None


def _needs_expert(task: Task, regime: Regime) -> bool:
    return (
        regime.mixture.needs_expert
        if regime.mixture
        else regime.demonstrations > 0 and not task.from_pcl_paper
    )


def _data_settings(grid: Grid, task: Task, regime_name: str) -> dict[str, Any]:
    regime, behaviour = REGIMES[regime_name], None
    expert = find_expert(task.name) if _needs_expert(task, regime) else None
    weights = expert.record()["weights_sha256"] if expert else None
    if regime.online:
        return {"demonstrator": weights}
    if regime.ddpg_noise is not None:
        ddpg = ALGORITHMS["ddpg"]
        options = ddpg.paper_preset(task) | {"exploration_noise": regime.ddpg_noise}
        # A small dataset would otherwise hold little but the random start.
        options["random_steps"] = min(options["random_steps"], grid.dataset_steps // 10)
        options = ddpg.options.model_validate(options | grid.behaviour).model_dump()
        behaviour = {"revision": ddpg.revision, "options": options}
    recipe = DatasetRecipe(
        task=task.name,
        task_revision=task.revision,
        time_limit=task.time_limit,
        regime=regime_name,
        steps=grid.dataset_steps,
        seed=grid.dataset_seed,
        expert_sha256=weights,
        behaviour=behaviour,
    )
    return {"dataset": recipe}
