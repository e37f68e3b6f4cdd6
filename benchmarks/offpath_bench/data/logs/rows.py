"""What every reader gives, and the checks that each value passes on its way in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil

from offpath_bench.data.logs.reading import MAX_MAGNITUDE
from offpath_bench.data.logs.roles import VECTORS
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.spaces import Actions

FLAGS = ("terminated", "truncated", "done")
BLOCK_VALUES = 500_000
# A float32, with room for the copies that reading and training make.
BYTES_PER_VALUE = 4 * 3

# From a row's index to what the user would call it.
Place = Callable[[int], str]


def from_zero(row: int) -> str:
    return f"row {row} (counted from 0)"


@dataclass
class Rows:
    """A source's steps in its own order. A next observation that is not stored is a row of NaN."""

    # For each role that the source has: [steps, width] for the vectors, and [steps] for the others.
    values: dict[str, np.ndarray]
    # A name for each of a role's columns.
    names: dict[str, list[str]]
    place: Place = from_zero
    actions: Actions | None = None
    # The file says that the actions are discrete, but not how many there are.
    discrete: bool = False
    # The Gymnasium id that the file names.
    task: str | None = None
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def require_memory(values: int) -> None:
    needed, free = values * BYTES_PER_VALUE, psutil.virtual_memory().available
    if needed > free:
        raise UserError(
            f"its {values:,} values need about {needed / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free"
        )


def column_names(name: str, shape: Sequence[int]) -> list[str]:
    """Of an array with one row a step."""
    if len(shape) not in (1, 2) or 0 in shape[1:]:
        raise UserError(
            f"{name!r} has shape {tuple(shape)}; it must have one row a step, of one number or a vector. "
            "Images and stacks of episodes are not supported"
        )
    return [name] if len(shape) == 1 or shape[1] == 1 else [f"{name}[{index}]" for index in range(shape[1])]


def checked(role: str, array: Any, names: Sequence[str], place: Place) -> np.ndarray:
    """A role's numbers in their stored type. They are checked first, since float32 would hide some faults."""
    if array.dtype.kind not in "biuf":
        raise UserError(f"{names[0]!r} holds {array.dtype}, not numbers")
    if role not in VECTORS and len(names) > 1:
        raise UserError(f"the {role} must be one number a step, and it has {len(names)}: {names[0]!r}, ...")
    kind = bool if role in FLAGS else np.float64 if role == "step" else np.float32
    result = np.empty((len(array), len(names)), kind)
    size = max(BLOCK_VALUES // len(names), 1)
    for start in range(0, len(array), size):
        block = np.asarray(array[start : start + size], np.float64).reshape(-1, len(names))
        if role in FLAGS:
            bad, rule = (block != 0) & (block != 1), "a flag must be 0, 1, true or false"
        else:
            bad, rule = (
                ~(np.abs(block) <= MAX_MAGNITUDE),
                f"values must be finite and within ±{MAX_MAGNITUDE:g}",
            )
        if role == "next_observation":
            bad &= ~np.isnan(block).all(1, keepdims=True)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            value = "empty or NaN" if np.isnan(block[row, column]) else f"{block[row, column]:g}"
            raise UserError(f"{place(start + row)}, column {names[column]!r} is {value}; {rule}")
        result[start : start + size] = block
    return result if role in VECTORS else result[:, 0]


def refuse_first(bad: np.ndarray, values: np.ndarray, rows: Rows, role: str, rule: str) -> None:
    """`bad` and `values` are [steps, width], in the source's order."""
    if bad.any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        name = rows.names[role][column]
        raise UserError(f"{rows.place(int(row))}, column {name!r} is {values[row, column]:g}; {rule}")
