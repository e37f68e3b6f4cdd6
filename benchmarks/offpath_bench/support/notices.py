"""What a user should know: a line from a command, and a warning from the Python API."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from offpath_bench.support import console
from offpath_bench.support.errors import Notice

_is_api = ContextVar("is_api", default=False)


def notify(text: str) -> None:
    if _is_api.get():
        warnings.warn(text, Notice, stacklevel=_depth() + 1)
    else:
        console.warn(text)


@contextmanager
def notices_as_warnings() -> Iterator[None]:
    """In this thread alone."""
    token = _is_api.set(True)
    try:
        yield
    finally:
        _is_api.reset(token)


def _depth() -> int:
    """How many frames lie between the user's line and this call."""
    frame, depth = inspect.currentframe(), 0
    while (
        frame and (frame := frame.f_back) and frame.f_globals.get("__name__", "").startswith("offpath_bench.")
    ):
        depth += 1
    return depth
