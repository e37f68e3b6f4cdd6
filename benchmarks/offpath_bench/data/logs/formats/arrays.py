"""Named arrays: a NumPy archive, or HDF5 that is flat, as in D4RL, or has a group for each episode."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from offpath_bench.data.logs.columns.roles import natural
from offpath_bench.data.logs.columns.selection import Selection
from offpath_bench.data.logs.formats import d3rlpy_files
from offpath_bench.data.logs.images import is_image
from offpath_bench.data.tables.frames import as_cells
from offpath_bench.data.tables.streams import StreamedArray
from offpath_bench.data.tables.table import Header, Place, Table, from_zero, require_room, steps_of
from offpath_bench.support.errors import UserError


def read_npz(path: Path, selection: Selection) -> Iterator[Table]:
    with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:
        needed = {name for own in selection.among(arrays.files).roles.values() for name in own}
        headers, streamed = {}, {}
        for name in selection(arrays.files, ()).keys() & arrays.files:
            member, npy = archive.open(f"{name}.npy"), np.lib.format
            first = npy.read_magic(member) == (1, 0)
            shape, is_fortran, kind = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
                member
            )
            if not kind.hasobject:
                headers[name] = shape, kind
            elif name in needed:
                raise UserError(
                    f"{name!r} holds pickled objects, as a ragged array does, and nothing is unpickled. "
                    "Save it as numbers, with one row a step"
                )
            if _stays_in_file(shape, kind) and not is_fortran:
                streamed[name] = StreamedArray(member, shape)
        require_room(headers.values())
        columns = {name: as_cells(arrays[name]) for name in headers.keys() - streamed.keys()}
        yield Table(arrays.files, columns | streamed)  # type: ignore[arg-type]


def read_hdf5(path: Path, selection: Selection) -> Iterator[Table]:
    with h5py.File(path, "r") as file:
        if "columns" in file and ("num_episodes" in file or "total_size" in file):
            yield from d3rlpy_files.read_second(file, selection)
            return
        headers: dict[str, Header] = {}
        file.visititems(
            lambda name, item: (
                headers.update({name: (item.shape or (), item.dtype)})
                if isinstance(item, h5py.Dataset)
                else None
            )
        )
        if "discrete_action" in headers:
            names = d3rlpy_files.describe_first(file, list(headers), selection)
            require_room(headers.values())
            yield d3rlpy_files.mend_first(_table(file, "", names, selection, from_zero), selection)
            return
        groups = _episode_groups(list(headers), selection) or {"": list(headers)}
        require_room(
            headers[group + name]
            for group, names in groups.items()
            for name in selection(names, ()).keys() & names
        )
        for group, names in groups.items():
            yield _table(file, group, names, selection, steps_of(group.rstrip("/")) if group else from_zero)


def _episode_groups(names: list[str], selection: Selection) -> dict[str, list[str]]:
    """The shallowest groups that hold actions, with their arrays' names, unless the file's top does."""
    for depth in range(max((name.count("/") for name in names), default=0) + 1):
        groups = defaultdict(list)
        for name in names:
            if len(parts := name.split("/", depth)) > depth:
                groups[name.removesuffix(parts[-1])].append(parts[-1])
        found = {
            group: groups[group]
            for group in sorted(groups, key=natural)
            if selection.has_actions(groups[group])
        }
        if found:
            parents = {group.rstrip("/").rpartition("/")[0] for group in found}
            for group in groups.keys() - found.keys():
                if group.rstrip("/").rpartition("/")[0] in parents and selection.score(groups[group]):
                    raise UserError(
                        f"the group {group.rstrip('/')!r} has no actions, and others beside it do"
                    )
            return found
    return {}


def _table(file: h5py.File, group: str, names: list[str], selection: Selection, place: Place) -> Table:
    stored = {name: file[group + name] for name in selection(names, ()).keys() & names}
    columns = {
        name: each if _stays_in_file(each.shape or (), each.dtype) else as_cells(each[()])
        for name, each in stored.items()
    }
    return Table(names, columns, place)


def _stays_in_file(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Images are read a few at a time, so that those which repeat are never all held."""
    return dtype == np.uint8 and is_image(shape[1:])
