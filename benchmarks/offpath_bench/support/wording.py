"""Numbers and a user's labels, as sentences, tables and pages have them."""

import math
from typing import Any

import numpy as np

MAX_CHARACTERS = 60
UNKNOWN = "–"


def number(value: float, sign: str = "", digits: int = 4) -> str:
    if math.isnan(value):
        return UNKNOWN
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return format(value + 0.0, f"{sign},.0f" if is_whole else f"{sign},.{digits}g").replace("inf", "∞")


def percent(share: float) -> str:
    """Rounding never turns a few into none, or most into all."""
    if math.isnan(share):
        return UNKNOWN
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def label(value: Any) -> str:
    """A long one loses its middle, since ids often differ only at their end."""
    text = str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]}…{text[-half:]}"
