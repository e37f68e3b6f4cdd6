"""Names for builders that are handed over as functions, since a run knows its algorithm by a name."""

import inspect
import marshal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from offpath_bench.algorithms.registry import ALGORITHMS, find_algorithm, find_builder
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import digest, slug

# Those that no file holds, such as a notebook's. The registry finds them as attributes of this module.
_UNFILED: dict[str, Callable[..., Any]] = {}


def name_of(builder: Callable[..., Any]) -> str:
    """The name that a command would be given, if there is one."""
    if not callable(builder):
        raise UserError(
            f"an algorithm is a name, or a function from a Context to an Agent; got {type(builder).__name__}"
        )
    # A module may have been edited and loaded again.
    find_algorithm.cache_clear()
    name, module = getattr(builder, "__name__", "builder"), sys.modules.get(builder.__module__)
    if getattr(module, "__file__", None) and getattr(module, name, None) is builder:
        return f"{builder.__module__}:{name}"
    key = f"{slug(name).replace('-', '_')}_{digest(_definition(builder))}"
    _UNFILED[key] = builder
    return f"{__name__}:{key}"


def own_builder(name: str) -> Callable[..., Any] | None:
    """That of a user's algorithm, which is imported. Ours need none."""
    return None if name in ALGORITHMS else find_builder(name)


def is_unfiled(name: str) -> bool:
    return name.startswith(f"{__name__}:")


def _definition(value: Any) -> Any:
    """A function's code and the plain values that it holds, so that an edit gives its runs another id."""
    if isinstance(value, partial):
        return _definition([value.func, value.args, sorted(value.keywords.items())])
    if isinstance(value, list | tuple):
        return [_definition(each) for each in value]
    if not inspect.isfunction(value):
        return value if isinstance(value, str | int | float | None) else type(value).__qualname__
    outer = inspect.getclosurevars(value)
    held = [each for each in {**outer.globals, **outer.nonlocals}.values() if not inspect.isfunction(each)]
    code = marshal.dumps(value.__code__, 2).hex()
    with suppress(OSError):
        code = inspect.getsource(value)
    return [code, _definition([held, value.__defaults__, sorted((value.__kwdefaults__ or {}).items())])]


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _UNFILED:
        raise AttributeError(f"{name} was a function of another Python session")
    return _UNFILED[name]
