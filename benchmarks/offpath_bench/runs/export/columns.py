"""How an exported program is given the user's columns, and how it answers. Plain data."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from offpath_bench.data.logs.encoding import Encoding, Input, Label
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.translation import image_names


def other_columns(logs: LogsRecipe) -> LogsRecipe:
    """Without the images, which a program takes as inputs of their own."""
    pictured = image_names(logs).values()
    kept = [place for place, name in enumerate(logs.observation_names) if name not in pictured]
    inputs = tuple(logs.encoding.inputs[place] for place in kept) if logs.encoding.inputs else ()
    names = [logs.observation_names[place] for place in kept]
    return replace(logs, observation_names=names, encoding=replace(logs.encoding, inputs=inputs))


def describe_columns(logs: LogsRecipe) -> dict[str, Any]:
    """What the metadata of a policy with masks or an encoding holds besides."""
    names, encoding = logs.observation_names, logs.encoding
    columns = [
        {
            "name": name,
            "given_as": given_as(each),
            "labels": each.categories,
            "may_be_missing": may_be_missing(each),
        }
        for name, each in zip(names, encoding.inputs_for(names), strict=True)
    ]
    if (values := action_values(encoding)) is not None:
        output = {"given_as": "value", "dtype": values.dtype.name, "shape": values.shape[1:]}
    elif logs.spaces.actions.choices:
        output = {"given_as": "position" if encoding.choices else "value", "dtype": "int64", "shape": ()}
    else:
        output = {"given_as": "value", "dtype": "float32", "shape": (logs.spaces.actions.width,)}
    return {"encoding": asdict(encoding), "columns": columns, "mask_names": logs.mask_names, "output": output}


def given_as(column: Input) -> str:
    labels = [each for each in column.categories if each is not None]
    return "value" if all(_holds(np.float32, each) for each in labels) else "position"


def may_be_missing(column: Input) -> bool:
    return column.fill is not None or None in column.categories


def category_codes(column: Input) -> list[float]:
    """The number that stands for each category. NaN also stands for a missing value."""
    if given_as(column) == "position":
        return list(range(len(column.categories)))
    return [np.nan if each is None else float(each) for each in column.categories]


def action_values(encoding: Encoding) -> np.ndarray | None:
    """Each choice's number, or its row of several. None if the program answers with the choice's position."""
    labels = [label for choice in encoding.choices for label in choice]
    for dtype in (np.int64, np.float64):
        if labels and all(_holds(dtype, each) for each in labels):
            values = np.array(encoding.choices, dtype)
            return values[:, 0] if values.shape[1] == 1 else values
    return None


def _holds(dtype: type, label: Label) -> bool:
    """Whether it is a number that the type keeps exactly."""
    try:
        with np.errstate(over="raise"):
            return not isinstance(label, str) and dtype(label).item() == label
    except (ArithmeticError, ValueError):
        return False
