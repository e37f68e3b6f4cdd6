"""An agent's weights as plain arrays."""

from collections.abc import Mapping

from torch import Tensor

from offpath_bench.algorithms.agent import Agent
from offpath_bench.runs.learned import Arrays


def as_arrays(weights: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True).copy() for name, tensor in weights.items()}


def networks_of(agent: Agent) -> dict[str, Tensor]:
    """The loss's live tensors. A buffer of one number is a coefficient, which the options decide."""
    buffers = {name: each for name, each in agent.loss.named_buffers() if each.ndim}
    return {**dict(agent.loss.named_parameters()), **buffers}
