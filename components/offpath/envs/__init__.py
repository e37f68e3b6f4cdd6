"""The PCL paper's tasks, as batched TorchRL envs on tensors. Each has a scripted policy, `env.solve`."""

from offpath.envs.tasks import (
    Copy,
    DuplicatedInput,
    HardReversedAddition,
    RepeatCopy,
    Reverse,
    ReversedAddition,
    ReversedAddition3,
)
from offpath.envs.tree import SyntheticTree

__all__ = [
    "Copy",
    "DuplicatedInput",
    "HardReversedAddition",
    "RepeatCopy",
    "Reverse",
    "ReversedAddition",
    "ReversedAddition3",
    "SyntheticTree",
]
