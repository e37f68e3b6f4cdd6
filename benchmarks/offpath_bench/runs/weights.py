"""An agent's weights as plain arrays."""

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from offpath_bench.algorithms.agent import Agent
from offpath_bench.runs.learned import Arrays, Learned
from offpath_bench.support.errors import UserError


def as_arrays(weights: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True).copy() for name, tensor in weights.items()}


def networks_of(agent: Agent) -> dict[str, Tensor]:
    """The loss's live tensors. A buffer of one number is a coefficient, which the options decide."""
    buffers = {name: each for name, each in agent.loss.named_buffers() if each.ndim}
    return {**dict(agent.loss.named_parameters()), **buffers}


def take_over(learned: Learned, agent: Agent, policy: nn.Module) -> None:
    """Give a new agent, and its policy on raw observations, the weights of a finished run."""
    if learned.agent_weights:
        _copy(learned.agent_weights, networks_of(agent))
    _copy(learned.policy_weights, policy.state_dict())
    if agent.target_updater is not None and not learned.agent_weights:
        # The targets then start as copies. TorchRL warns that it has made some before.
        with warnings.catch_warnings(action="ignore"):
            agent.target_updater.init_()


def _copy(arrays: Arrays, tensors: Mapping[str, Tensor]) -> None:
    for name in sorted({*arrays, *tensors}):
        old, new = (tuple(each[name].shape) if name in each else "absent" for each in (arrays, tensors))
        if old != new:
            raise UserError(
                f"the networks no longer have the run's shapes: {name} was {old}, and is {new}. "
                "Keep the builder and the options that shape them"
            )
        tensors[name].detach().copy_(torch.from_numpy(arrays[name]))
