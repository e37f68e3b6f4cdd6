"""Tables in memory: a DataFrame, or a mapping of arrays. A nested entry is a column named parent.key."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from offpath_bench.data.tables.table import Choose, Table


def read_in_memory(source: pd.DataFrame | Mapping[Any, Any], choose: Choose) -> Table:
    return read_frame(source, choose) if isinstance(source, pd.DataFrame) else read_mapping(source, choose)


def read_frame(frame: pd.DataFrame, choose: Choose) -> Table:
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis(
            ["_".join(map(str, name)).strip("_") for name in frame.columns], axis="columns"
        )
    if isinstance(frame.index, pd.DatetimeIndex) and not frame.index.name:
        frame = frame.rename_axis("index")
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    leaves = [leaf for name, cells in frame.items() for leaf in _leaves(str(name), cells)]
    return replace(_table(leaves, choose), of_records=True)


def read_mapping(arrays: Mapping[Any, Any], choose: Choose) -> Table:
    return _table([leaf for name, cells in arrays.items() for leaf in _leaves(str(name), cells)], choose)


def as_cells(values: Any) -> np.ndarray:
    """From an array, a Series, a tensor or a sequence of rows."""
    if hasattr(values, "detach"):
        return values.detach().cpu().numpy()
    if np.ma.is_masked(values):
        return values.astype(np.float64).filled(np.nan)
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.DatetimeTZDtype):
        values = values.dt.tz_convert(None)
    try:
        cells = np.asarray(values)
    except ValueError:
        cells = np.fromiter(values, object)
    if cells.dtype.kind == "S":
        cells = np.char.decode(cells, "utf-8", "backslashreplace")
    if cells.dtype.kind not in "OU":
        return cells
    return _from_objects(cells.astype(object)) if cells.ndim == 1 else cells.astype(object)


def _from_objects(cells: np.ndarray) -> np.ndarray:
    missing = pd.isna(cells)
    if vectors := [cell for cell in cells[~missing][:1] if pd.api.types.is_list_like(cell)]:
        blank = np.full(np.shape(np.array(vectors[0], object)), np.nan) if missing.any() else None
        rows: list[Any] = [
            blank if empty else as_cells(cell) for cell, empty in zip(cells, missing, strict=True)
        ]
        return np.array(rows) if len(set(map(np.shape, rows))) == 1 else np.fromiter(rows, object)
    match pd.api.types.infer_dtype(cells[~missing]):
        # Larger ones are ids, which a float would merge.
        case "integer" if not missing.any() and np.abs(cells).max() < 2**63:
            return cells.astype(np.int64)
        case "floating" | "mixed-integer-float" | "boolean" | "decimal":
            return np.where(missing, np.nan, cells).astype(np.float64)
        case "bytes":
            cells[~missing] = [cell.decode("utf-8", "backslashreplace") for cell in cells[~missing]]
    cells[missing] = None
    return cells


def _table(leaves: list[tuple[str, Any]], choose: Choose) -> Table:
    names = [name for name, _ in leaves]
    chosen = choose(
        names,
        [
            name
            for name, cells in leaves
            if pd.api.types.is_datetime64_any_dtype(getattr(cells, "dtype", object))
        ],
    )
    return Table(names, {name: as_cells(cells) for name, cells in leaves if name in chosen})


def _holds_steps(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(each, dict) for each in cell)


def _leaves(name: str, cells: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(cells, pd.Series | list) and len(cells) and isinstance(next(iter(cells)), dict):
        cells = dict(
            pd.DataFrame([cell if isinstance(cell, dict) else {} for cell in cells], dtype=object).items()
        )
    elif isinstance(cells, pd.Series) and len(cells) and all(map(_holds_steps, cells)):
        for key in dict.fromkeys(key for step in cells.iloc[0] for key in step):
            lists = pd.Series([[step.get(key) for step in cell] for cell in cells], dtype=object)
            yield from _leaves(f"{name}.{key}".removeprefix("steps."), lists)
        return
    if isinstance(cells, Mapping):
        for key, part in cells.items():
            yield from _leaves(f"{name}.{key}", part)
    else:
        yield name, cells
