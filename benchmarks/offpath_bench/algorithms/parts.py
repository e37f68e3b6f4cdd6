"""The pieces that several builders use."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import HardUpdate, LossModule, SoftUpdate, TargetNetUpdater

from offpath.estimators.base import using
from offpath.modules.layers import Table
from offpath_bench.algorithms.agent import Context

PCL_AUTHORS_ADAM_EPSILON = 2e-4


def adam(parameters: Iterable[Any], learning_rate: float, **settings: Any) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, lr=learning_rate, fused=True, **settings)


def target_updater(loss: LossModule, rate: float) -> TargetNetUpdater:
    return HardUpdate(loss, value_network_update_interval=1) if rate == 1 else SoftUpdate(loss, tau=rate)


def chosen(qvalues: Tensor, index: Tensor) -> Tensor:
    return qvalues.gather(-1, index.unsqueeze(-1)).squeeze(-1)


def first_critic(loss: LossModule) -> Callable[[TensorDictBase], Tensor]:
    """Q of the first network in a loss's stack of critics."""

    def critic(rows: TensorDictBase) -> Tensor:
        with using(loss.qvalue_network_params.data[0], loss.qvalue_network):
            return loss.qvalue_network(rows)["state_action_value"].squeeze(-1)

    return critic


def pcl_paper_network(context: Context[Any]) -> dict[str, Any]:
    """The arguments of the default networks, which PCL and its baselines share."""
    hidden = None if context.network == "table" else context.options.hidden
    return {"hidden": hidden, "recurrent": context.network == "lstm"}


def pcl_paper_optimizer(
    context: Context[Any], loss: nn.Module, *networks: nn.Module
) -> torch.optim.Optimizer:
    """Plain gradient descent for a table, and otherwise the authors' Adam."""
    if context.network != "table":
        return adam(loss.parameters(), context.options.learning_rate, eps=PCL_AUTHORS_ADAM_EPSILON)
    for table in (each for network in networks for each in network.modules() if isinstance(each, Table)):
        # A batch touches 200 rows of two million. Torch cannot clip a sparse gradient.
        table.sparse = context.options.max_grad_norm is None
    return torch.optim.SGD(loss.parameters(), lr=context.options.learning_rate)
