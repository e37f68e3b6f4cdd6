"""A run that goes on from a finished one: on the same logs, on others, or online."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from offpath_bench.algorithms.registry import ALGORITHMS, find_algorithm
from offpath_bench.data.dataset import Dataset
from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.loaded import read_like
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.evaluation.seen import with_seen
from offpath_bench.matrix.single_run import DEFAULT_UPDATES, Order, SingleRun, plain_options, plan_run
from offpath_bench.runs.assembly import load_dataset, return_range_of
from offpath_bench.runs.builders import name_of, own_builder
from offpath_bench.runs.contents import Contents
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.learned import Learned
from offpath_bench.runs.load import blueprint_of
from offpath_bench.runs.run import Run
from offpath_bench.runs.trained import TrainedRun, contents_of
from offpath_bench.runs.weights import take_over
from offpath_bench.support.errors import UserError, require_count
from offpath_bench.support.files import digest
from offpath_bench.support.streams import CPU
from offpath_bench.tasks.catalog import NO_TASK, find_task, mask_warnings


def plan_going_on(order: Order, start: TrainedRun | str | Path) -> SingleRun:
    """What is not given is as in the first run. Without a source, it trains on that run's own logs."""
    first, reading = _first_run(start, order.algorithm), order.reading
    cell, logs, warnings = first.run.cell, None, _doubts(first)
    algorithm = order.algorithm or (name_of(first.builder) if first.builder else cell.algorithm)
    options, task = _options(first, order.options), order.task or _first_task(first, warnings)
    if task != NO_TASK:
        _require_fit(first, task)
    if order.source is not None:
        read = read_like(
            first.recipe, order.source, reading, task, find_algorithm(algorithm).clones, clip=True
        )
        logs, steps, recipe, warnings = read.logs, read.logs.steps, read.recipe, warnings + read.new_warnings
    elif reading.model_fields_set:
        raise UserError(
            f"without new logs there is nothing to read; leave out {min(reading.model_fields_set)}"
        )
    else:
        steps, recipe = first.steps(), replace(first.recipe, task=task, copy=None)
    online_steps = _online_steps(order) if order.online_steps else 0
    run = plan_run(
        replace(recipe, warnings=[]), algorithm, options, online_steps or order.updates, order.seed
    )
    origin = digest([first.run.id, first.weights_id])
    run = replace(
        run,
        cell=replace(
            run.cell,
            start=origin,
            online_steps=online_steps,
            reward_unit=cell.reward_unit,
            first_return_range=_first_return_range(first, steps, warnings),
        ),
    )
    # A trial, so that whatever cannot work is refused before a folder is made.
    agent, policy = blueprint_of(run, run.task).build(run.seed, CPU)
    take_over(first, agent, policy)
    if online_steps:
        warnings += _check_online(run, recipe, agent.samples)
    learned = Learned(
        policy_weights=first.policy_weights,
        agent_weights=first.agent_weights,
        extras={"episodes": with_seen(first.seen(), steps)},
    )
    return SingleRun(run, steps, logs, warnings + mask_warnings(run.task), learned)


def _first_run(start: TrainedRun | str | Path, algorithm: str | None) -> Contents:
    folder = RunFolder(Path(start)) if isinstance(start, str | Path) else None
    cell = (folder.stored_run() if folder else contents_of(start).run).cell
    if not isinstance(cell.dataset, LogsRecipe):
        raise UserError(f"only a run on logs can go on, and this one's regime is {cell.regime}")
    if algorithm not in (None, cell.algorithm) and {algorithm, cell.algorithm} & ALGORITHMS.keys():
        raise UserError(
            f"the run was trained by {cell.algorithm}, so {algorithm} cannot go on from its weights"
        )
    # A name in a stored file must not decide what code runs.
    if folder and algorithm is None and cell.algorithm not in ALGORITHMS:
        raise UserError(f"{start} was trained by {cell.algorithm}; give that builder as the algorithm")
    return contents_of(start, own_builder(algorithm) if algorithm else None)


def _doubts(first: Contents) -> list[str]:
    found = []
    if first.result.status == "diverged":
        found.append(f"the first run diverged: {first.result.reason}")
    known = ALGORITHMS.get(first.run.cell.algorithm)
    if not first.agent_weights and not (known and known.clones):
        found.append(
            "the first run kept only its policy, so any other network, such as a critic, starts untrained. "
            "The policy may get worse before it gets better"
        )
    return found


def _options(first: Contents, given: dict[str, Any]) -> dict[str, Any]:
    own, given = first.run.cell.options, plain_options(given)
    for name in ("hidden", "standardize_observations"):
        if name in given and given[name] != own[name]:
            raise UserError(
                f"{name} cannot change when a run goes on: its weights are for {name}={own[name]}"
            )
    return own | given


def _first_task(first: Contents, warnings: list[str]) -> str:
    """A name in a stored file must not decide what is imported."""
    if ":" not in (name := first.run.cell.task):
        return name
    warnings.append(f"a task of your own does not carry over; to keep it, give --task {name}")
    return NO_TASK


def _first_return_range(first: Contents, steps: Steps, warnings: list[str]) -> float | None:
    """IQL's temperature depends on it, and must change with neither the task nor the logs."""
    cell, recipe = first.run.cell, first.recipe

    def dataset() -> Dataset:
        try:
            return load_dataset(recipe, {recipe: first.steps()})
        except (UserError, OSError):
            if cell.algorithm not in ALGORITHMS or ALGORITHMS[cell.algorithm].uses_return_range:
                warnings.append("the first run's logs are gone, so the range of returns is the new logs'")
            return load_dataset(recipe, {recipe: steps})

    # A loaded run's task has no name.
    return return_range_of(cell, replace(first.task, name=cell.task), dataset)


def _require_fit(first: Contents, name: str) -> None:
    recipe, theirs = first.recipe, find_task(name).spaces
    own = recipe.spaces
    if recipe.encoding and name not in (first.run.cell.task, recipe.provenance.collected.get("id")):
        raise UserError(
            "the run encodes the columns of its logs (categories, missing values or the actions' labels), so "
            f"the numbers of {name} would not mean the same to it. Train the first run with that task"
        )
    if theirs is None or not own.fits(theirs):
        raise UserError(f"the run has {own}; {name} has {theirs or 'no such spaces'}")
    if (
        np.less(own.actions.low, theirs.actions.low).any()
        or np.greater(own.actions.high, theirs.actions.high).any()
    ):
        raise UserError(
            f"the run's actions are {own.actions}, which is wider than {name}'s: {theirs.actions}"
        )


def _online_steps(order: Order) -> int:
    count = require_count("online_steps", order.online_steps)
    if order.updates not in (DEFAULT_UPDATES, count):
        raise UserError("online, each step has one update; leave `updates` out")
    return count


def _check_online(run: Run, recipe: LogsRecipe, samples: str) -> list[str]:
    """Returns the warnings."""
    name, task = run.cell.algorithm, run.cell.task
    obstacles = {
        "it needs a task to act in; give --task": task == NO_TASK,
        f"{name} only imitates, and would imitate itself": find_algorithm(name).clones,
        f"{name} learns from paths, and only single steps can join the old data": samples == "paths",
        "its logs have action masks, which collected steps lack": recipe.mask_names,
    }
    if obstacle := next((text for text, holds in obstacles.items() if holds), None):
        raise UserError(f"the run cannot go on online: {obstacle}")
    scale = recipe.reward_scale
    return [f"the logs' rewards were multiplied by {scale:g}, so {task}'s are by {abs(scale):g}"] * (
        scale != 1
    )
