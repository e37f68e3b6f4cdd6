"""What a builder is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Composite, TensorSpec
from torchrl.objectives import TargetNetUpdater

from offpath_bench.algorithms.options import Options

OptionsT = TypeVar("OptionsT", bound=Options)


class Scheduler(Protocol):
    """Is stepped after each update, as torch's learning-rate schedulers are."""

    def step(self) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Context(Generic[OptionsT]):
    """The specs are those of one env, on the CPU. Weights drawn there are the same for every device."""

    # It has an "action_mask" if the logs do. So have the batches, and their "next".
    observation_spec: Composite
    action_spec: TensorSpec
    options: OptionsT
    device: torch.device
    # What the task needs: the algorithmic ones hide their state, and the tree has two million.
    network: Literal["mlp", "lstm", "table"]
    updates: int
    # The gap between the dataset's best and worst episode, if all of it may be seen from the start.
    return_range: float | None = None


@dataclass(frozen=True, kw_only=True)
class Agent:
    """What a builder returns: a loss, the policy that it trains, and how to optimise it."""

    # From a batch to a tensordict. The entries whose names start with "loss" are summed and minimised.
    loss: nn.Module
    # Writes "action" from the live weights. Its `state_dict` is what a run saves.
    policy: TensorDictModuleBase
    optimizer: torch.optim.Optimizer
    target_updater: TargetNetUpdater | None = None
    samples: Literal["transitions", "paths"] = "transitions"
    # Q of each row's observation and action, which is set beside the true return.
    critic: Callable[[TensorDictBase], Tensor] | None = None
    # Offline, each row is given standard normal draws of these shapes, from its seed's own generator.
    noise: Mapping[NestedKey, tuple[int, ...]] = field(default_factory=dict)
    # Offline, each row's "next" is given the data's "action" there, and "has_action": false, with an action
    # of 0, where the episode ends or is cut.
    next_actions: bool = False
    # A factor on the sum of the loss terms.
    loss_scale: float = 1.0
    max_grad_norm: float | None = None
    scheduler: Scheduler | None = None
    # "loss_actor" counts, and the targets move, once in so many updates.
    actor_period: int = 1
    target_period: int = 1
    # Is told the returns and lengths of the episodes that have ended online, before each iteration's updates.
    on_episodes: Callable[[list[float], list[int]], object] | None = None
    # Its loss keeps its shapes and never branches on a value, so that it can be traced and join a population.
    fixed_shapes: bool = False
