"""Errors that the user can mend, shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


class UserError(ValueError):
    """Bad input. The message names the cause."""


class Notice(UserWarning):
    """A command shows it once, however many of its workers give it."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that does not exist, with the nearest one that does."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1, cutoff=0)
    return f"unknown {kind} {name!r}; the nearest is {by_lower[nearest[0]]!r}"


def require_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise UserError(f"{name} must be a whole number of at least 1, got {value!r}")
    return int(value)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
