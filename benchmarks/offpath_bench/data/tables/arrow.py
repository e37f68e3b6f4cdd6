"""Parquet and Arrow tables. A nested field is a column named parent.field."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from offpath_bench.data.tables.table import Choose, Table, require_memory


def read_parquet(path: Path, choose: Choose) -> Table:
    with pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        empty, metadata = file.schema_arrow.empty_table(), file.metadata
        names, dated = _names(empty)
        chosen = choose(names, dated)
        used = [
            name
            for name, column in zip(empty.column_names, empty.columns, strict=True)
            if any(leaf in chosen for leaf, _ in _leaves(name, column))
        ]
        chunks = (
            metadata.row_group(group).column(column)
            for group in range(metadata.num_row_groups)
            for column in range(metadata.num_columns)
        )
        paths = tuple(f"{name}." for name in used)
        require_memory(sum(each.num_values for each in chunks if f"{each.path_in_schema}.".startswith(paths)))
        columns: dict[str, np.ndarray] = {}
        # A column at a time, so that only that one is held twice.
        for name in used:
            columns |= read_arrow(file.read([name], use_threads=False), lambda *_: chosen).columns
        return Table(names, columns, of_records=True)


def read_arrow(table: pa.Table, choose: Choose) -> Table:
    names, dated = _names(table)
    chosen = choose(names, dated)
    return Table(names, {name: _cells(column) for name, column in _all_leaves(table) if name in chosen})


def _names(table: pa.Table) -> tuple[list[str], list[str]]:
    leaves = list(_all_leaves(table))
    return [name for name, _ in leaves], [name for name, each in leaves if pa.types.is_temporal(each.type)]


def _all_leaves(table: pa.Table) -> Iterator[tuple[str, pa.Array]]:
    for name, column in zip(table.column_names, table.columns, strict=True):
        yield from _leaves(name, column)


def _leaves(name: str, column: pa.ChunkedArray | pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_struct(column.type):
        for field, part in zip(column.type, column.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", part)
    elif _is_list(column.type) and pa.types.is_struct(column.type.value_type):
        # An episode's steps, whose fields are the columns.
        offsets = np.append(0, pc.list_value_length(column).fill_null(0).to_numpy().cumsum())
        for leaf, part in _leaves(name, pc.list_flatten(column)):
            lists = pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), part.combine_chunks())
            yield leaf.removeprefix("steps."), pa.chunked_array([lists])
    else:
        yield name, column


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _cells(column: pa.ChunkedArray) -> np.ndarray:
    if isinstance(column.type, pa.BaseExtensionType):
        return _cells(pa.chunked_array([each.storage for each in column.chunks], column.type.storage_type))
    if pa.types.is_dictionary(column.type):
        return _cells(column.cast(column.type.value_type))
    if pa.types.is_decimal(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
        return _cells(column.cast(pa.float64()))
    if not _is_list(column.type):
        return column.to_numpy()
    lengths, inner = pc.list_value_length(column).fill_null(0).to_numpy(), _cells(pc.list_flatten(column))
    filled = lengths > 0
    if len(set(np.unique(lengths[filled]))) > 1:
        return np.fromiter(np.split(inner, lengths.cumsum()[:-1]), object, len(lengths))
    vectors = inner.reshape(filled.sum(), lengths.max(initial=1), *inner.shape[1:])
    if filled.all():
        return vectors
    cells = np.full((len(filled), *vectors.shape[1:]), np.nan, object if inner.dtype == object else float)
    cells[filled] = vectors
    return cells
