"""What every container gives."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import psutil

from offpath_bench.data.tables.notation import Notation
from offpath_bench.data.tables.vectors import holds_vectors, parse_vectors
from offpath_bench.support.errors import UserError

# A float32, with room for the copies that reading and training make.
BYTES_PER_VALUE = 4 * 3

# A stored array's shape and type.
Header = tuple[tuple[int, ...], np.dtype]
# From a row's index to what the user would call it.
Place = Callable[[int], str]
# How a CSV gives a column: as it is written, or else as numbers where it can. "float32" saves
# memory, and "any" is no evidence of the decimal mark.
Kind = Literal["text", "numbers", "float32", "any"]
# From all of a container's names, and those of them that hold dates, to the columns to load.
Choose = Callable[[Sequence[str], Sequence[str]], Mapping[str, Kind]]


class NoRows(UserError):
    """No fault in one file among several."""


def from_zero(row: int) -> str:
    return f"row {row} (counted from 0)"


def steps_of(episode: str) -> Place:
    return lambda row: f"{episode}, step {row}"


@dataclass
class Table:
    # Of every column, loaded or not.
    names: Sequence[str]
    # The loaded ones, with rows along the first axis. Text and ragged vectors are objects; None is missing.
    columns: dict[str, np.ndarray]
    place: Place = from_zero
    notation: Notation = field(default_factory=Notation)
    warnings: list[str] = field(default_factory=list)
    # Its container has rows, unlike a set of arrays, in which any axis may be the first.
    of_records: bool = False

    def where(self, name: str) -> Place:
        return lambda row: f"{self.place(row)}, column {name!r}"

    def numbers(self, name: str, flag: bool = False, advice: str = "") -> np.ndarray:
        """NaN where a cell is missing. `advice` ends the message about a cell that is no number."""
        cells = self.columns[name]
        if cells.dtype.kind in "biuf":
            return cells
        if cells.dtype != object:
            raise UserError(f"{name!r} holds {cells.dtype}, not numbers")
        where, width = self.where(name), cells[:1].size or 1
        if is_ragged(cells):
            shapes = [np.shape(np.array(cell, object)) for cell in cells]
            ((usual, _),) = Counter(shapes).most_common(1)
            row = next((row for row, shape in enumerate(shapes) if shape != usual), 0)
            raise UserError(
                f"{name!r} is ragged: {self.place(row)} has shape {shapes[row]}, and most have {usual}"
            )
        if cells.ndim == 1 and holds_vectors(cells):
            return parse_vectors(cells, where)
        found = self.notation.parse(cells.ravel(), lambda cell: where(cell // width), flag, advice)
        return found.reshape(cells.shape)


def is_ragged(cells: np.ndarray) -> bool:
    return cells.dtype == object and any(map(pd.api.types.is_list_like, cells.flat))


def require_room(headers: Iterable[Header]) -> None:
    """Bytes in three dimensions or more are taken for images, which stay bytes."""
    sizes = Counter[bool]()
    for shape, dtype in headers:
        sizes[dtype == np.uint8 and len(shape) > 2] += math.prod(shape)
    require_memory(sizes[False], sizes[True])


def require_memory(values: int, pixels: int = 0) -> None:
    needed, free = values * BYTES_PER_VALUE + pixels, psutil.virtual_memory().available
    if needed > free:
        raise UserError(
            f"its {values + pixels:,} values need about {needed / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free"
        )
