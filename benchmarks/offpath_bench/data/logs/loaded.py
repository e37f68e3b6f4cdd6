"""Logs that have been read, and what it takes to read them again for another use. Loads without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpath_bench.data.logs.dataset import Logs
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import IN_MEMORY, LogsRecipe, read_source
from offpath_bench.support.errors import UserError
from offpath_bench.support.notices import notify
from offpath_bench.tasks.catalog import NO_TASK

MAX_ASSUMED_CHOICES = 32
CHANGED = "the logs had to be read again, and are no longer as they were loaded"


@dataclass(frozen=True)
class ReadLogs:
    logs: Logs
    recipe: LogsRecipe
    # A shallow copy of a DataFrame or a mapping, or the paths in full.
    source: Any
    # Unlike the recipe's, it knows which options were given.
    reading: Reading
    # Those that no earlier reading has given.
    new_warnings: list[str]


def read_for(
    given: Any,
    reading: Reading | None = None,
    task: str | None = None,
    discrete: bool = False,
    clones: bool = False,
) -> ReadLogs:
    """A source, or what `load_logs` made of one, as a command would read it for this task and algorithm."""
    reading, loaded = reading or Reading(), _loaded(given)
    if loaded is None:
        return _read(given, reading, task or NO_TASK, discrete, clones)
    if reading.model_fields_set:
        raise UserError(f"these logs are loaded already; give `{min(reading.model_fields_set)}` to load_logs")
    logs, recipe = loaded.logs, loaded.recipe
    may_be_choices = discrete and logs.actions_from == "assumed" and not logs.spaces.actions.choices
    if not may_be_choices and task in (None, recipe.task):
        return replace(loaded, new_warnings=[])
    # A task and the kind of action bear on how rows become steps.
    again = _read(loaded.source, loaded.reading, task or recipe.task, discrete, not logs.has_reward)
    compared = ("rewards",) if again.recipe.task != recipe.task else ("rewards", "observations")
    if not all(
        np.array_equal(getattr(logs.steps, name), getattr(again.logs.steps, name)) for name in compared
    ):
        raise UserError(f"{CHANGED}. Load them again, with the `task` or with `discrete_actions`")
    return replace(again, new_warnings=[each for each in again.new_warnings if each not in logs.warnings])


def read_for_any_actions(given: Any, reading: Reading) -> ReadLogs:
    """Where no algorithm says what the actions are: a few whole numbers that nothing declares are choices."""
    read = read_for(given, reading)
    logs, actions = read.logs, read.logs.steps.actions
    is_open = logs.actions_from == "assumed" and not logs.spaces.actions.choices
    if is_open and not (actions % 1).any() and len(np.unique(actions, axis=0)) <= MAX_ASSUMED_CHOICES:
        read = read_for(given, reading, discrete=True)
        notify("the actions are whole numbers; if they are amounts, give --action-low and --action-high")
    for warning in read.new_warnings:
        notify(warning)
    return read


def read_like(
    recipe: LogsRecipe, given: Any, reading: Reading, task: str, clones: bool, clip: bool
) -> ReadLogs:
    """More logs, in the encoding and action space of a run's `recipe`. They are read as the run's were."""
    from offpath_bench.data.logs.translation import conformed

    discrete = bool(recipe.spaces.actions.choices)
    if _loaded(given):
        read = read_for(given, reading)
        known, wanted = read.logs.warnings, recipe.reading_with(read.reading)
        if wanted.model_dump() != read.reading.model_dump():
            _require_unchanged(read)
            own_task = task if read.recipe.task == NO_TASK else read.recipe.task
            read = _read(read.source, wanted, own_task, discrete, clones, recipe)
        scale = read.recipe.reward_scale
    else:
        read = _read(given, recipe.reading_with(reading), task, discrete, clones, recipe)
        known, scale = [], recipe.reward_scale
    logs = conformed(read.logs, recipe, clip)
    warnings = [each for each in logs.warnings if each not in known]
    if scale != recipe.reward_scale:
        warnings.append(
            f"these logs have a reward_scale of {scale:g}, and the run's had {recipe.reward_scale:g}"
        )
    # Only a copy can give these steps again, so no file is named.
    return ReadLogs(logs, LogsRecipe.of(logs, {}, read.reading, task), None, read.reading, warnings)


def _require_unchanged(loaded: ReadLogs) -> None:
    """Other options give other steps, so only a reading with the same ones can tell."""
    if _read(loaded.source, loaded.reading, loaded.recipe.task, False, False).recipe != loaded.recipe:
        raise UserError(f"{CHANGED}. Load them again")


def _loaded(given: Any) -> ReadLogs | None:
    """What `load_logs` returned, whose class needs torch."""
    return found if isinstance(found := getattr(given, "_read", None), ReadLogs) else None


def _read(
    source: Any, reading: Reading, task: str, discrete: bool, clones: bool, like: LogsRecipe | None = None
) -> ReadLogs:
    logs = read_source(source, reading, task, discrete, clones, like)
    recipe = LogsRecipe.of(logs, source, reading, task)
    if recipe.source != IN_MEMORY:
        source = recipe.source
    else:
        source = dict(source) if isinstance(source, Mapping) else source.copy(deep=False)
    return ReadLogs(logs, recipe, source, reading, logs.warnings)
