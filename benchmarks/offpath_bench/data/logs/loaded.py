"""Logs that have been read, and what it takes to read them again for another use. Loads without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpath_bench.data.logs.dataset import Logs
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import IN_MEMORY, LogsRecipe, read_source
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import NO_TASK


@dataclass(frozen=True)
class ReadLogs:
    logs: Logs
    recipe: LogsRecipe
    # A shallow copy of a DataFrame or a mapping, or the paths in full.
    source: Any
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
    reading, loaded = reading or Reading(), getattr(given, "_read", None)
    if not isinstance(loaded, ReadLogs):
        return _read(given, reading, task or NO_TASK, discrete, clones)
    if reading.model_fields_set:
        raise UserError(f"these logs are loaded already; give `{min(reading.model_fields_set)}` to load_logs")
    logs, recipe = loaded.logs, loaded.recipe
    may_be_choices = discrete and logs.actions_from == "assumed" and not logs.spaces.actions.choices
    if not may_be_choices and task in (None, recipe.task):
        return replace(loaded, new_warnings=[])
    # A task and the kind of action bear on how rows become steps.
    again = _read(
        loaded.source, Reading(**recipe.reading), task or recipe.task, discrete, not logs.has_reward
    )
    compared = ("rewards",) if again.recipe.task != recipe.task else ("rewards", "observations")
    if not all(
        np.array_equal(getattr(logs.steps, name), getattr(again.logs.steps, name)) for name in compared
    ):
        raise UserError(
            "the logs had to be read again, and are no longer as they were loaded. "
            "Load them again, with the `task` or with `discrete_actions`"
        )
    return replace(again, new_warnings=[each for each in again.new_warnings if each not in logs.warnings])


def _read(source: Any, reading: Reading, task: str, discrete: bool, clones: bool) -> ReadLogs:
    logs = read_source(source, reading, task, discrete, clones)
    recipe = LogsRecipe.of(logs, source, reading, task)
    if recipe.source != IN_MEMORY:
        source = recipe.source
    else:
        source = dict(source) if isinstance(source, Mapping) else source.copy(deep=False)
    return ReadLogs(logs, recipe, source, logs.warnings)
