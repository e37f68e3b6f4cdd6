"""Finding an algorithm by its name, ours or a user's. Loads without torch."""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar, get_args

from offpath_bench.algorithms.options import UserOptions
from offpath_bench.algorithms.spec import LOGS, Algorithm, target_rate_for_budget
from offpath_bench.support.errors import UserError, unknown
from offpath_bench.support.files import checksum
from offpath_bench.tasks.catalog import Kind

BuilderT = TypeVar("BuilderT", bound=Callable[..., Any])

# Each is a folder beside this file.
NAMES = (
    "pcl unified_pcl trust_pcl anchored_pcl a2c dqn bcq discrete_bcq ddpg bc vae_bc td3_bc iql "
    "rebrac cql discrete_cql discrete_iql"
)
ALGORITHMS: dict[str, Algorithm] = {
    name: resolve_name(f"{__package__}.{name}.spec:ALGORITHM") for name in NAMES.split()
}


def joins_populations(*varying: str) -> Callable[[BuilderT], BuilderT]:
    """Declare that a builder's runs may train as one batch, and name the options that may differ in it.

    Its loss must keep its shapes, and never branch on a tensor's values or on those options.
    """
    if not all(isinstance(name, str) for name in varying):
        raise TypeError('joins_populations takes the names of options: @joins_populations("learning_rate")')

    def declare(builder: BuilderT) -> BuilderT:
        vars(builder)["varying_options"] = varying
        return builder

    return declare


def find_builder(name: str) -> Any:
    find_algorithm(name)
    return resolve_name(f"{__package__}.{name}.build:build" if name in ALGORITHMS else name)


@cache
def find_algorithm(name: str) -> Algorithm:
    """One of ours, or a user's `package.module:builder`, which is imported."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if ":" not in name:
        raise UserError(unknown("algorithm", name, ALGORITHMS))
    try:
        builder = resolve_name(name)
        source = Path(inspect.getfile(resolve_name(name.partition(":")[0])))
    except Exception as error:
        raise UserError(f"cannot load the builder {name!r}: {type(error).__name__}: {error}") from error
    if not callable(builder):
        raise UserError(f"{name!r} is a {type(builder).__name__}, not a function from a Context to an Agent")
    return Algorithm(
        summary="a user's algorithm",
        options=UserOptions,
        paper={kind: {} for kind in get_args(Kind)},
        logs={**LOGS, "target_rate": target_rate_for_budget(0.005)},
        # So that an edit to the module is never answered with old results.
        revision=checksum(source)[:12],
        update_cost=1.0,
        takes_demonstrations=True,
        varying=getattr(builder, "varying_options", None),
    )
