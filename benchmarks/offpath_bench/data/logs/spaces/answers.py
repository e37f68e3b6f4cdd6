"""Actions in a log's own labels and units, as the arrays that a policy would give."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.data.logs.spaces.choices import described
from offpath_bench.data.logs.spaces.decoding import Columns, choices_of
from offpath_bench.data.logs.spaces.requests import read_columns, read_labels, table_of
from offpath_bench.data.tables.frames import as_cells
from offpath_bench.data.tables.table import Table, from_zero
from offpath_bench.support.errors import UserError


def read_answers(answers: Any, masks: np.ndarray | None, columns: Columns, rows: int) -> np.ndarray:
    """What a user's function returned for `rows` rows: int64 indices, or else float32 [rows, size]."""
    try:
        actions = read_actions(_as_table(answers, columns.action_names, rows), columns)
    except UserError as error:
        raise UserError(f"the policy's answer: {error}") from None
    if masks is not None and (forbidden := ~masks[np.arange(rows), actions]).any():
        row = int(forbidden.argmax())
        raise UserError(
            f"the policy answers {described([choices_of(columns)[actions[row]]])} in {from_zero(row)}, "
            f"whose mask forbids it. The mask's columns are {listed(columns.mask_names)}"
        )
    return actions


def read_actions(table: Table, columns: Columns) -> np.ndarray:
    names = columns.action_names
    if not columns.spaces.actions.choices:
        with np.errstate(over="ignore"):
            values = np.column_stack(read_columns(table, names, "action", set())).astype(np.float32)
        _refuse(~np.isfinite(values), table, names, "is empty, NaN or infinite")
        return values
    cells = read_columns(table, names, "action", set(names))
    _refuse(np.column_stack([pd.isna(each) for each in cells]), table, names, "is empty or NaN")
    indices = choice_indices(table, columns)
    if (indices < 0).any():
        row = int(indices.argmin())
        given = " ".join(str(each[row]) for each in cells)
        raise UserError(
            f"{table.place(row)} has the action {given!r:.60}, which is unknown; "
            f"the known values of {listed(names)} are {described(choices_of(columns))}"
        )
    return indices


def choice_indices(table: Table, columns: Columns) -> np.ndarray:
    """Each row's place among the discrete actions, or -1 if it is none of them."""
    names, choices = columns.action_names, choices_of(columns)
    cells, given = read_columns(table, names, "action", set(names)), []
    for name, column, known in zip(names, cells, zip(*choices, strict=True), strict=True):
        codes, labels = read_labels(table, name, column, known)
        given.append(np.array([*labels, None], object)[codes])
    positions = {choice: position for position, choice in enumerate(choices)}
    return np.array([positions.get(each, -1) for each in zip(*given, strict=True)], np.int64)


def _as_table(answers: Any, names: list[str], rows: int) -> Table:
    if isinstance(answers, pd.DataFrame | Mapping):
        table = table_of(answers, names)
    else:
        cells = as_cells(answers)
        if not cells.ndim:
            raise UserError(f"it should hold an action for each of {rows:,} rows, and is {answers!r:.60}")
        if cells.shape[1:] != (len(names),) and (cells.ndim > 1 or len(names) > 1):
            raise UserError(
                f"it has shape {cells.shape}, and should have {(rows, len(names))}, for {listed(names)}"
            )
        table = Table(names, dict(zip(names, cells.reshape(len(cells), len(names)).T, strict=True)))
    if wrong := [len(each) for each in table.columns.values() if len(each) != rows]:
        raise UserError(f"it has {wrong[0]:,} rows, and should have {rows:,}")
    for each in answers.values() if isinstance(answers, Mapping) else [answers]:
        if isinstance(each, pd.DataFrame | pd.Series):
            _require_order(each.index)
    return table


def _require_order(index: pd.Index) -> None:
    """Sorted rows and a lookup such as `best[frame.state]` can give one index, and mean different things."""
    for level in map(index.get_level_values, range(index.nlevels)):
        shuffled = pd.api.types.is_integer_dtype(level) and not level.is_monotonic_increasing
        if shuffled and np.array_equal(np.sort(level), np.arange(len(level))):
            raise UserError(
                "its index has the rows' numbers in another order. If the rows were reordered, restore "
                "their order, as with .sort_index(); if they were not, add .reset_index(drop=True)"
            )


def _refuse(bad: np.ndarray, table: Table, names: list[str], fault: str) -> None:
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise UserError(f"{table.where(names[column])(row)} {fault}")
