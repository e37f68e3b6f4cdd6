"""What is particular to d3rlpy's HDF5 layouts. None has next observations or action bounds."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import h5py
import numpy as np

from offpath_bench.data.logs.columns.selection import Selection
from offpath_bench.data.logs.images import is_image
from offpath_bench.data.tables.table import Table, require_room, steps_of
from offpath_bench.support.errors import UserError


def describe_first(file: h5py.File, names: list[str], selection: Selection) -> list[str]:
    """Version 1. Returns the names of its columns."""
    facts = selection.facts
    if "episode_terminals" in names:
        facts.columns = {"done": ["episode_terminals"]}
    if "version" not in file and selection.reading.layout is None:
        facts.warnings.append(
            "the file has no version, so it is from before d3rlpy 1.1, which kept each reward one row late. "
            "None is moved; to move them, give --layout late-reward"
        )
    facts.discrete = bool(file["discrete_action"][()])
    return [name for name in names if name not in ("discrete_action", "version")]


def mend_first(table: Table, selection: Selection) -> Table:
    """It sets `terminals` on a failure's last two rows, and only the episode's last counts."""
    roles = selection.among(table.names).roles
    for terminated, done in zip(roles.get("terminated", ()), roles.get("done", ()), strict=False):
        table.columns[terminated] = table.columns[terminated].ravel() * table.columns[done].ravel()
    return table


def read_second(file: h5py.File, selection: Selection) -> Iterator[Table]:
    """Format 2.1 has arrays for each episode, and 2.0 stacks them. A tuple observation's parts are joined."""
    if any(selection.reading.columns.values()):
        raise UserError("a file of d3rlpy 2 has no columns to name")
    require_room((item.shape, item.dtype) for item in file.values() if isinstance(item, h5py.Dataset))
    stacked = "num_episodes" not in file
    for number in range(int(file["total_size" if stacked else "num_episodes"][()])):
        suffix, index = ("", number) if stacked else (f"_{number}", ())
        parts = list(takewhile(file.__contains__, (f"observations{suffix}_{each}" for each in count())))
        observed = [_entry(file, name, index) for name in parts or [f"observations{suffix}"]]
        if len(observed) == 1:
            seen = {"observation": observed[0]}
        elif any(is_image(each.shape[1:]) for each in observed):
            seen = {f"observation.{place}": each for place, each in enumerate(observed)}
        else:
            seen = {"observation": np.column_stack(observed)}
        columns = {
            **seen,
            "action": _entry(file, f"actions{suffix}", index),
            "reward": _entry(file, f"rewards{suffix}", index),
            "terminated": np.array(bool(_entry(file, f"terminated{suffix}", index))),
            "done": np.array(True),
            "episode": np.array(number),
        }
        yield Table(list(columns), columns, steps_of(f"episode {number}"))


def _entry(file: h5py.File, name: str, index: Any) -> Any:
    if name not in file:
        raise UserError(f"it has d3rlpy's layout, but no {name!r}")
    return file[name][index]
