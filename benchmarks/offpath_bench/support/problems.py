"""Pydantic's errors in plain words, with their place."""

from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from offpath_bench.support.errors import UserError, unknown

Location = tuple[str | int, ...]
ModelT = TypeVar("ModelT", bound=BaseModel)


def checked(model: type[ModelT], values: dict[str, Any]) -> ModelT:
    plain = {name: each.item() if isinstance(each, np.generic) else each for name, each in values.items()}
    try:
        return model(**plain)
    except ValidationError as error:
        raise UserError(describe(error.errors()[0], model)) from None


def describe(error: ErrorDetails, model: type[BaseModel], within: Location = ()) -> str:
    kind, location = error["type"], (*within, *error["loc"])
    if kind == "extra_forbidden":
        cause = unknown("key", str(location[-1]), model.model_fields)
    elif kind == "missing":
        cause = "is missing"
    elif kind == "too_short":
        cause = "is empty; list at least one"
    elif kind == "value_error":
        cause = str(error["ctx"]["error"])
    else:
        cause = f"{error['msg'].replace('Input should', 'should')}, got {error['input']!r:.80}"
    return f"{place(location)}: {cause}" if location else cause


def place(location: Location) -> str:
    """Such as "grid 2, options.bcq.hidden, item 1". People count from 1."""
    text = ""
    for part in location:
        if isinstance(part, int):
            text += f" {part + 1}, " if text == "grid" else f", item {part + 1}"
        else:
            text += part if not text or text.endswith(" ") else f".{part}"
    return text.rstrip(", ")
