"""Named arrays with one row a step: a mapping, a NumPy archive, or HDF5 in the style of D4RL."""

import math
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from offpath_bench.data.logs.episode_ids import EpisodeIds
from offpath_bench.data.logs.formats import d3rlpy_files
from offpath_bench.data.logs.roles import Given, find_roles, ignored
from offpath_bench.data.logs.rows import Rows, checked, column_names, from_zero, require_memory
from offpath_bench.support.errors import UserError

Shape = tuple[int, ...]


def read_mapping(arrays: Mapping[Any, Any], given: Given) -> Rows:
    by_name = {str(name): array for name, array in arrays.items()}
    names = [name for each in find_roles(list(by_name), given).values() for name in each]
    used = {name: as_array(name, by_name[name], from_zero) for name in names}
    return _read(list(by_name), lambda name: used[name].shape, used.__getitem__, given)


def read_npz(path: Path, given: Given) -> Rows:
    with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:

        def shape(name: str) -> Shape:
            with archive.open(f"{name}.npy") as member:
                npy = np.lib.format
                first = npy.read_magic(member) == (1, 0)
                shape, _, kind = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(member)
            if kind.hasobject:
                raise UserError(
                    f"{name!r} holds pickled objects, as a ragged array does, and nothing is unpickled. "
                    "Save it as numbers, with one row a step"
                )
            return shape

        return _read(arrays.files, shape, arrays.__getitem__, given)


def read_hdf5(path: Path, given: Given) -> Rows:
    with h5py.File(path, "r") as file:
        if "num_episodes" in file and "columns" in file:
            if given:
                raise UserError("a file of d3rlpy 2 has no columns to name")
            return d3rlpy_files.read_current(file)
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        old_d3rlpy = "discrete_action" in names
        if old_d3rlpy and "episode_terminals" in names:
            given = {"done": ["episode_terminals"], **given}
        rows = _read(names, lambda name: file[name].shape, file.__getitem__, given)
        return d3rlpy_files.as_old(rows, file) if old_d3rlpy else rows


def as_array(name: str, cells: Any, place: Callable[[int], str]) -> np.ndarray:
    """An array, a tensor or a sequence of rows."""
    if hasattr(cells, "detach"):
        return cells.detach().cpu().numpy()
    if np.ma.is_masked(cells):
        return cells.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(cells)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        shapes = [np.shape(np.array(cell, object)) for cell in cells]
        ((usual, _),) = Counter(shapes).most_common(1)
        row = next((row for row, shape in enumerate(shapes) if shape != usual), 0)
        raise UserError(
            f"{name!r} is ragged: {place(row)} has shape {shapes[row]}, and most have {usual}"
        ) from None


def _read(names: list[str], shape: Callable[[str], Shape], load: Callable[[str], Any], given: Given) -> Rows:
    roles = find_roles(names, given)
    shapes = {name: shape(name) for each in roles.values() for name in each}
    require_memory(sum(math.prod(each) for each in shapes.values()))
    columns = {name: column_names(name, each) for name, each in shapes.items()}
    (reward,) = roles["reward"]
    for name, (length, *_) in shapes.items():
        if length != shapes[reward][0]:
            raise UserError(f"{name!r} has {length:,} rows, and {reward!r} has {shapes[reward][0]:,}")
    values = {}
    for role, own in roles.items():
        if role == "episode":
            values[role] = EpisodeIds().numbers({name: load(name) for name in own}, from_zero)
            continue
        parts = [checked(role, load(name), columns[name], from_zero) for name in own]
        values[role] = parts[0] if len(parts) == 1 else np.hstack(parts)
    named = {role: [column for name in own for column in columns[name]] for role, own in roles.items()}
    return Rows(values, named, ignored=ignored(names, roles))
