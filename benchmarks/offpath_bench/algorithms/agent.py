"""What a builder is given, and what it returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import torch
from tensordict.nn import TensorDictModuleBase
from torchrl.data import Composite, TensorSpec
from torchrl.objectives import LossModule, TargetNetUpdater

from offpath_bench.algorithms.options import Options

OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(frozen=True, kw_only=True)
class Context(Generic[OptionsT]):
    """The specs are those of one env, on the CPU. Weights drawn there are the same for every device."""

    observation_spec: Composite
    action_spec: TensorSpec
    options: OptionsT
    device: torch.device
    partially_observed: bool


@dataclass(frozen=True, kw_only=True)
class Agent:
    loss: LossModule
    policy: TensorDictModuleBase
    optimizer: torch.optim.Optimizer
    target_updater: TargetNetUpdater | None = None
    samples: Literal["transitions", "paths"] = "transitions"
    # A factor on the sum of the loss terms.
    loss_scale: float = 1.0
    max_grad_norm: float | None = None


def adam(parameters: Iterable[Any], learning_rate: float, **settings: Any) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, lr=learning_rate, fused=True, **settings)
