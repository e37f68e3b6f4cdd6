"""Tables with one row a step, read a block at a time: a DataFrame, Parquet, or what a CSV's reader yields."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet

from offpath_bench.data.logs.episode_ids import EpisodeIds
from offpath_bench.data.logs.formats.arrays import as_array
from offpath_bench.data.logs.formats.cells import Notation
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.roles import Roles, find_roles, ignored
from offpath_bench.data.logs.rows import (
    BLOCK_VALUES,
    FLAGS,
    Place,
    Rows,
    checked,
    column_names,
    from_zero,
    require_memory,
)
from offpath_bench.support.errors import UserError


def block_rows(columns: int) -> int:
    return max(BLOCK_VALUES // columns, 100)


def read_frame(frame: pd.DataFrame, reading: Reading) -> Rows:
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis(
            ["_".join(map(str, name)).strip("_") for name in frame.columns], axis="columns"
        )
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True).rename(columns=str)
    names, size = list(frame.columns), block_rows(frame.shape[1] or 1)
    blocks = (frame.iloc[start : start + size] for start in range(0, len(frame), size))
    return read_blocks(
        blocks, names, find_roles(names, reading.columns), Notation.given(reading.decimal), from_zero
    )


def read_parquet(path: Path, reading: Reading) -> Rows:
    # By default, Arrow would hold a whole row group.
    with pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        names, metadata = file.schema_arrow.names, file.metadata
        roles = find_roles(names, reading.columns)
        used = [name for each in roles.values() for name in each]
        chunks = (
            metadata.row_group(group).column(column)
            for group in range(metadata.num_row_groups)
            for column in range(metadata.num_columns)
        )
        # The values of a column of lists lie under its name and ".list.element".
        values = sum(each.num_values for each in chunks if each.path_in_schema.split(".list.")[0] in used)
        require_memory(values)
        size = block_rows(values // (metadata.num_rows or 1) or 1)
        blocks = (
            batch.to_pandas(ignore_metadata=True).set_axis(range(number * size, number * size + len(batch)))
            for number, batch in enumerate(file.iter_batches(size, columns=used, use_threads=False))
        )
        return read_blocks(blocks, names, roles, Notation.given(reading.decimal), from_zero)


def read_blocks(
    blocks: Iterable[pd.DataFrame], names: Sequence[str], roles: Roles, notation: Notation, label: Place
) -> Rows:
    """Each block's index holds its rows' numbers, which `label` puts into words."""
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    columns: dict[str, list[str]] = {}
    episodes = EpisodeIds()
    numbers = []
    for block in blocks:
        if block.empty:
            continue
        numbers.append(block.index.to_numpy())

        def place(row: int) -> str:
            return label(numbers[-1][row])

        for role, own in roles.items():
            if role == "episode":
                parts[role].append(episodes.numbers({name: block[name] for name in own}, place))
                continue
            arrays = {name: _numbers(block[name], notation, role in FLAGS, place) for name in own}
            found = [column for name, array in arrays.items() for column in column_names(name, array.shape)]
            if columns.setdefault(role, found) != found:
                raise UserError(f"the {role} is ragged: from {place(0)} on, it has {len(found)} numbers")
            parts[role].append(checked(role, np.column_stack(list(arrays.values())), found, place))
    if not numbers:
        raise UserError("it has a header, and no rows")
    # One role at a time, so that only that one is held twice.
    values = {role: np.concatenate(parts.pop(role)) for role in roles}
    all_numbers = np.concatenate(numbers)
    return Rows(values, columns, lambda row: label(all_numbers[row]), ignored=ignored(names, roles))


def _numbers(cells: pd.Series, notation: Notation, flag: bool, place: Place) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_complex_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan)
    if vectors := [cell for cell in cells.dropna().iloc[:1] if pd.api.types.is_list_like(cell)]:
        blank = [np.nan] * len(vectors[0])
        filled = [blank if empty else cell for cell, empty in zip(cells, cells.isna(), strict=True)]
        return as_array(str(cells.name), filled, place)
    return notation.parse(cells, flag, place)
