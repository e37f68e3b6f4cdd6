"""A column's cells as what its role asks for."""

import math
import re

import numpy as np
import pandas as pd

from offpath_bench.data.logs.columns.roles import FLAGS, IDS, MASKS, VECTORS
from offpath_bench.data.logs.images import LARGEST_MATRIX, SHORTEST_SIDE
from offpath_bench.data.tables.labels import holds_words
from offpath_bench.data.tables.notation import is_number
from offpath_bench.data.tables.table import Place, Table, is_ragged
from offpath_bench.data.tables.times import compact_dates, seconds
from offpath_bench.data.tables.vectors import holds_vectors
from offpath_bench.support.errors import UserError


def read_cells(table: Table, name: str, role: str, categorical: bool) -> np.ndarray:
    """Numbers, or objects where the cells are labels or dates."""
    cells = table.columns[name]
    require_small(name, cells.shape)
    if cells.dtype.kind in "biuf":
        return cells
    if not is_ragged(cells) and not (cells.dtype == object and holds_vectors(cells.ravel())):
        if role in IDS or (role in VECTORS and (categorical or holds_words(cells))):
            return cells if cells.dtype == object or role in IDS else cells.astype(str).astype(object)
        if role in ("time", "step") and (cells.dtype != object or not _starts_with_a_number(cells)):
            return cells
    advice = f". If the column holds categories, give --categorical {name}"
    is_flag = role in (*FLAGS, *MASKS, "episode_start")
    return table.numbers(name, is_flag, advice if role in VECTORS and not _looks_measured(cells) else "")


def require_small(name: str, shape: tuple[int, ...]) -> None:
    """A flat vector would make poor use of a larger matrix."""
    size = math.prod(shape[1:])
    if not size or size > max(LARGEST_MATRIX, *shape[1:], 1):
        raise UserError(
            f"{name!r} has shape {shape}; a step holds a number, a vector, a matrix of up to "
            f"{LARGEST_MATRIX:,} numbers, or in its observation an image, with sides of "
            f"{SHORTEST_SIDE} or more and up to {SHORTEST_SIDE} channels. Choose other columns with --column"
        )


def column_names(name: str, width: int) -> list[str]:
    return [name] if width == 1 else [f"{name}[{index}]" for index in range(width)]


def read_times(columns: dict[str, np.ndarray], place: Place, strict: bool = True) -> np.ndarray:
    """Numbers as they are, and dates in seconds. A date and a time of day in two columns are added up."""
    if len(columns) > 1 and any(cells.dtype.kind in "biuf" for cells in columns.values()):
        raise UserError("the time is one column, or else a date and a time of day")
    return np.sum([_times(name, cells, place, strict) for name, cells in columns.items()], 0)


def _times(name: str, cells: np.ndarray, place: Place, strict: bool) -> np.ndarray:
    if cells.dtype.kind in "biuf":
        numbers = cells.astype(np.float64)
        return numbers if (dates := compact_dates(numbers)) is None else dates
    return seconds(cells, lambda row: f"{place(row)}, column {name!r}", strict)


def _looks_measured(cells: np.ndarray) -> bool:
    """One bad cell among measurements is no reason to make categories of them."""
    numbers = {each for each in map(str, cells.flat[:1000]) if is_number(each)}
    return len(numbers) > 100 or any(re.search("[.,]0*[1-9]", each) for each in numbers)


def _starts_with_a_number(cells: np.ndarray) -> bool:
    return any(is_number(str(cell).replace(" ", "")) for cell in cells[~pd.isna(cells)][:1])
