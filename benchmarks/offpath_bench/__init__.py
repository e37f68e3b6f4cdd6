"""The harness behind the `offpath` command. Importing it does not import torch."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensordict.nn import TensorDictModuleBase

    from offpath_bench.algorithms.agent import Agent, Context
    from offpath_bench.training.policy import Builder

__all__ = ["Agent", "Context", "load_policy"]


def load_policy(
    run_folder: str | Path, *, device: str = "cpu", builder: "Builder | None" = None
) -> "TensorDictModuleBase":
    """The final policy of a finished run: raw observations in, actions in the task's units out.

    A run of your own algorithm needs its `builder`.
    """
    from offpath_bench.training.policy import load

    return load(Path(run_folder), device, builder)


def __getattr__(name: str) -> Any:
    if name in ("Agent", "Context"):
        return getattr(import_module("offpath_bench.algorithms.agent"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
