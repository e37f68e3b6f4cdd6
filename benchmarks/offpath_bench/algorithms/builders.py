"""The pieces that several builders use."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torchrl.modules import QValueModule
from torchrl.objectives import LossModule, SoftUpdate, TargetNetUpdater

from offpath.estimators.base import using
from offpath.modules.layers import ActionRange, FeatureMLP, Table
from offpath.modules.specs import ACTION_MASK_KEY, Specs, action_bounds
from offpath_bench.algorithms.agent import Context

PCL_AUTHORS_ADAM_EPSILON = 2e-4


def adam(parameters: Iterable[Any], learning_rate: float, **settings: Any) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, lr=learning_rate, fused=True, **settings)


class Annealing:
    """Lowers the learning rates of the first `groups` along a cosine."""

    def __init__(self, optimizer: torch.optim.Optimizer, updates: int, groups: int = 1) -> None:
        self.optimizer, self.updates, self.done = optimizer, updates, 0
        self.highest = [group["lr"] for group in optimizer.param_groups[:groups]]

    def step(self) -> None:
        self.load_state_dict({"done": self.done + 1})

    def state_dict(self) -> dict[str, int]:
        return {"done": self.done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.done = state["done"]
        share = (1 + math.cos(math.pi * self.done / self.updates)) / 2
        for group, highest in zip(self.optimizer.param_groups, self.highest, strict=False):
            group["lr"] = highest * share


def target_updater(loss: LossModule, rate: float) -> TargetNetUpdater:
    # A rate of 1 is a copy. `HardUpdate` counts its calls in Python, which a capture would miss.
    with warnings.catch_warnings(action="ignore"):
        return SoftUpdate(loss, tau=rate)


def deterministic_actor(specs: Specs, hidden: Sequence[int]) -> TensorDictModule:
    low, high = action_bounds(specs.action_spec)
    network = FeatureMLP(specs.features, hidden, len(low), after=[nn.Tanh(), ActionRange(low, high)])
    return TensorDictModule(network, specs.observation_keys, ["action"])


def best_allowed(specs: Specs, key: str = "action_value") -> TensorDictModuleBase:
    """Writes the action with the best score under `key`, and gives forbidden ones the lowest float there."""
    mask = ACTION_MASK_KEY if specs.masked else None
    return QValueModule("categorical", action_value_key=key, action_mask_key=mask)


def chosen(qvalues: Tensor, index: Tensor) -> Tensor:
    return qvalues.gather(-1, index.unsqueeze(-1)).squeeze(-1)


def first_critic(loss: LossModule) -> Callable[[TensorDictBase], Tensor]:
    """Q of the first network in a loss's stack of critics."""

    def critic(rows: TensorDictBase) -> Tensor:
        with using(loss.qvalue_network_params.data[0], loss.qvalue_network):
            return loss.qvalue_network(rows)["state_action_value"].squeeze(-1)

    return critic


def after_encoder(
    loss: LossModule, critic: Callable[[TensorDictBase], Tensor]
) -> Callable[[TensorDictBase], Tensor]:
    encoder = loss.encoder_network
    return critic if encoder is None else lambda rows: critic(encoder(rows))


def pcl_paper_network(context: Context[Any]) -> dict[str, Any]:
    """The arguments of the default networks, which PCL and its baselines share."""
    hidden = None if context.network == "table" else context.options.hidden
    recurrent = context.network == "lstm"
    scale = getattr(context.options, "embedding_scale", None) if recurrent else None
    return {"hidden": hidden, "recurrent": recurrent, "embedding_scale": scale}


def pcl_paper_optimizer(
    context: Context[Any], loss: nn.Module, *networks: nn.Module
) -> torch.optim.Optimizer:
    """Plain gradient descent for a table, and otherwise the authors' Adam."""
    if context.network != "table":
        return adam(loss.parameters(), context.options.learning_rate, eps=PCL_AUTHORS_ADAM_EPSILON)
    for table in (each for network in networks for each in network.modules() if isinstance(each, Table)):
        # A batch touches 200 rows of two million. Torch cannot clip a sparse gradient, and a GPU adds its
        # rows in no fixed order.
        table.sparse = context.options.max_grad_norm is None and table.weight.is_cpu
    return torch.optim.SGD(loss.parameters(), lr=context.options.learning_rate)
