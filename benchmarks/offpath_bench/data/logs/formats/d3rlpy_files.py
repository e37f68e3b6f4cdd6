"""What is particular to d3rlpy's two HDF5 layouts. Neither has next observations or action bounds."""

from itertools import count, takewhile
from typing import Any

import h5py
import numpy as np

from offpath_bench.data.logs.formats.episode_list import EpisodeList
from offpath_bench.data.logs.rows import Rows, require_memory
from offpath_bench.support.errors import UserError


def as_old(rows: Rows, file: h5py.File) -> Rows:
    """Version 1. It sets `terminals` on a failure's last two rows, and only the episode's last counts."""
    if "done" in rows.values and "terminated" in rows.values:
        rows.values["terminated"] &= rows.values["done"]
    if "version" not in file:
        rows.warnings.append(
            "the file has no version. Before 1.0, d3rlpy kept each reward one row late; none is moved here"
        )
    rows.discrete = bool(file["discrete_action"][()])
    rows.ignored = [name for name in rows.ignored if name not in ("discrete_action", "version")]
    return rows


def read_current(file: h5py.File) -> Rows:
    """Version 2, with arrays for each episode. The parts of a tuple observation are joined."""
    stored: list[h5py.Dataset] = [item for item in file.values() if isinstance(item, h5py.Dataset)]
    require_memory(sum(item.size for item in stored))
    episodes = EpisodeList()
    for number in range(int(file["num_episodes"][()])):
        rewards = _entry(file, f"rewards_{number}")
        ending = np.arange(len(rewards)) == len(rewards) - 1
        episodes.add(
            number,
            observation=_observations(file, f"observations_{number}"),
            action=_entry(file, f"actions_{number}"),
            reward=rewards,
            terminated=ending & bool(_entry(file, f"terminated_{number}")),
            done=ending,
        )
    return episodes.rows()


def _observations(file: h5py.File, name: str) -> np.ndarray:
    parts = list(takewhile(file.__contains__, (f"{name}_{index}" for index in count())))
    return np.column_stack([file[part][()] for part in parts]) if parts else _entry(file, name)


def _entry(file: h5py.File, name: str) -> Any:
    if name not in file:
        raise UserError(f"it has d3rlpy's layout, but no {name!r}")
    return file[name][()]
