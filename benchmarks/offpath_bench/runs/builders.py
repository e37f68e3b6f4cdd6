"""Names for builders that are handed over as functions, since a run knows its algorithm by a name."""

import sys
from collections.abc import Callable
from typing import Any

from offpath_bench.algorithms.registry import ALGORITHMS, find_algorithm, find_builder
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import slug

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
    key = f"unfiled_{slug(name).replace('-', '_')}"
    _UNFILED[key] = builder
    return f"{__name__}:{key}"


def own_builder(name: str) -> Callable[..., Any] | None:
    """That of a user's algorithm, which is imported. Ours need none."""
    return None if name in ALGORITHMS else find_builder(name)


def is_unfiled(name: str) -> bool:
    """No checksum covers all that such a builder uses, so an edit leaves its runs' ids as they are."""
    return name.startswith(f"{__name__}:")


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _UNFILED:
        raise AttributeError(f"{name} was a function of another Python session")
    return _UNFILED[name]
