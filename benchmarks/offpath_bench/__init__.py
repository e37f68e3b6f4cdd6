"""The harness behind the `offpath` command. Importing it does not import torch."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensordict.nn import TensorDictModuleBase

__all__ = ["load_policy"]


def load_policy(run_folder: str | Path, *, device: str = "cpu") -> "TensorDictModuleBase":
    """The final policy of a finished run: raw observations in, actions in the task's units out."""
    from offpath_bench.training.policy import load

    return load(Path(run_folder), device)
