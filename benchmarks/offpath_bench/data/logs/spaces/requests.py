"""New rows in a log's own columns, as the input of a policy that learned from it."""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from offpath_bench.data.logs.columns.cells import column_names, read_cells
from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.data.logs.encoding import Label
from offpath_bench.data.logs.images import Images, ImageStore
from offpath_bench.data.logs.reading import MAX_MAGNITUDE
from offpath_bench.data.logs.spaces.decoding import Columns, image_names
from offpath_bench.data.logs.spaces.observations import encoded
from offpath_bench.data.tables.frames import read_in_memory
from offpath_bench.data.tables.labels import factorized
from offpath_bench.data.tables.notation import MISSING_WORDS
from offpath_bench.data.tables.table import Table
from offpath_bench.support.errors import UserError


def read_request(
    source: pd.DataFrame | Mapping[str, Any], logs: Columns
) -> tuple[dict[str, np.ndarray], Images]:
    """The encoded observations, with the action masks if the log had any, and the images that they number."""
    if not isinstance(source, pd.DataFrame | Mapping):
        raise TypeError(f"the rows are a DataFrame or a mapping of arrays, not a {type(source).__name__}")
    table = table_of(source, logs.observation_names + logs.mask_names)
    images = _take_images(table, logs)
    try:
        request = {"observation": read_observations(table, logs)}
    finally:
        # They may explain an error.
        for warning in table.warnings:
            warnings.warn(warning, stacklevel=3)
    if logs.mask_names:
        masks = np.column_stack(read_columns(table, logs.mask_names, "action_mask", set()))
        if (bad := ~np.isin(masks, (0, 1)).all(1) | ~masks.any(1)).any():
            raise UserError(
                f"the mask of {table.place(int(bad.argmax()))} must hold 0s and 1s, and allow an action"
            )
        request["action_mask"] = masks == 1
    return request, images


def _take_images(table: Table, logs: Columns) -> Images:
    images, shapes = {}, dict(logs.spaces.images)
    for column, name in image_names(logs).items():
        if (cells := table.columns.get(name)) is None:
            continue
        if cells.shape[1:] != shapes[column]:
            raise UserError(
                f"{name!r} has shape {cells.shape}; each row must hold an image of {shapes[column]}"
            )
        store = ImageStore(shapes[column])
        table.columns[name] = store.add(name, cells)
        images[column] = store.images()
    return images


def table_of(source: pd.DataFrame | Mapping[str, Any], names: list[str]) -> Table:
    """With these columns loaded, or the vectors that they are parts of."""
    wanted = {*names, *map(_vector_name, names)}

    def choose(present: Sequence[str], _: Sequence[str]) -> dict[str, Any]:
        if twice := [name for name in wanted if present.count(name) > 1]:
            raise UserError(f"the column {twice[0]!r} is there twice")
        return dict.fromkeys(wanted, "any")

    table = read_in_memory(source, choose)
    if len({cells.shape[:1] for cells in table.columns.values()}) > 1 or any(
        not each.size or not each.ndim for each in table.columns.values()
    ):
        raise UserError("each column must have the same number of rows, and at least one")
    return table


def read_observations(table: Table, logs: Columns) -> np.ndarray:
    names, inputs = logs.observation_names, logs.encoding.inputs_for(logs.observation_names)
    categorical = {name for name, each in zip(names, inputs, strict=True) if each.categories}
    columns = read_columns(table, names, "observation", categorical)
    labels: dict[int, list[Label]] = {}
    for index, name in enumerate(names):
        if name in categorical:
            codes, labels[index] = read_labels(table, name, columns[index], inputs[index].categories)
            columns[index] = np.where(codes < 0, np.nan, codes)
        elif (bad := np.abs(columns[index]) > np.float64(MAX_MAGNITUDE)).any():
            raise UserError(f"{table.where(name)(int(bad.argmax()))} is not within ±{MAX_MAGNITUDE:g}")
    values = np.column_stack(columns).astype(np.float32)
    return encoded(values, labels, inputs, lambda row, column: table.where(names[column])(row))


def read_labels(
    table: Table, name: str, cells: np.ndarray, known: Sequence[Label | None]
) -> tuple[np.ndarray, list[Label]]:
    """As `factorized`, in the log's spelling: by default, pandas reads 007 as 7, and NA as missing."""
    codes, found = factorized(cells, verbatim=set(known))
    texts = [each for each in dict.fromkeys(known) if isinstance(each, str)]
    if -1 in codes and (lost := [each for each in texts if each.lower() in MISSING_WORDS]):
        table.warnings.append(
            f"{name!r} has missing values, and the log had the label {lost[0]!r}. "
            "If pandas took one for the other, read the file with keep_default_na=False"
        )
    spellings = defaultdict(list)
    for each in filter(re.compile(r"-?[0-9]+(\.[0-9]*)?").fullmatch, texts):
        spellings[float(each)].append(each)
    padded: dict[Label, Label] = {number: own[0] for number, own in spellings.items() if len(own) == 1}
    return codes, [each if each in known else padded.get(each, each) for each in found]


def _vector_name(name: str) -> str:
    return re.sub(r"\[[0-9]+\]$", "", name)


def read_columns(table: Table, names: list[str], role: str, categorical: set[str]) -> list[np.ndarray]:
    found: dict[str, np.ndarray] = {}
    labelled = categorical | set(map(_vector_name, categorical))
    for own in table.columns.keys() & {*names, *map(_vector_name, names)}:
        cells = (
            read_cells(table, own, role, True)
            if own in labelled
            else table.numbers(own, role == "action_mask")
        )
        flat = column_names(own, math.prod(cells.shape[1:]))
        if own not in names and set(flat) - set(names):
            raise UserError(f"{own!r} has {len(flat)} numbers a row, unlike the log's")
        found |= dict(zip(flat, cells.reshape(len(cells), -1).T, strict=True))
    if absent := [name for name in names if name not in found]:
        needs = "it lacks" if role == "action" else "the policy needs"
        raise UserError(f"{needs} {listed(absent)}. The columns are {listed(table.names)}")
    return [found[name] for name in names]
