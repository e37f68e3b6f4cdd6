"""Options that are given as a list of variants."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

# One value of these is a list itself.
LIST_OPTIONS = ("hidden",)


def choices(key: str, value: Any) -> list[Any]:
    """The values that an option takes."""
    if not isinstance(value, list) or not value:
        return [value]
    return [value] if key in LIST_OPTIONS and not isinstance(value[0], list) else value


def count_variants(options: dict[str, Any]) -> int:
    return math.prod(len(choices(key, value)) for key, value in options.items())


def variants(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for values in product(*(choices(key, value) for key, value in options.items())):
        yield dict(zip(options, values, strict=True))
