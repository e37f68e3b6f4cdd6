"""The one update that every algorithm, regime and device uses, for one seed or several."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath_bench.algorithms.agent import Agent
from offpath_bench.training.together import stacked_terms

Terms = dict[str, Tensor]


def update(
    agents: Sequence[Agent], batches: Sequence[TensorDictBase], actor: bool = True, targets: bool = True
) -> Terms:
    """One step on the sum of the `loss*` terms. Nothing is read back from the device.

    Returns the loss's outputs, which for several agents have a first dimension over them.
    """
    first = agents[0]
    if len(agents) == 1:
        terms = dict(first.loss(batches[0]).items())
    else:
        terms = stacked_terms([agent.loss for agent in agents], batches)
    counted = [
        term for name, term in terms.items() if name.startswith("loss") and (actor or name != "loss_actor")
    ]
    for agent in agents:
        agent.optimizer.zero_grad()
    (first.loss_scale * torch.stack(counted).sum()).backward()
    for agent in agents:
        if agent.max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(agent.loss.parameters(), agent.max_grad_norm)
        agent.optimizer.step()
        if targets and agent.target_updater is not None:
            agent.target_updater.step()
    return {name: term.detach() for name, term in terms.items()}
