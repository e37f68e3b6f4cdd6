"""The one update that every algorithm and regime uses."""

import torch
from tensordict import TensorDictBase

from offpath_bench.algorithms.agent import Agent


def update(agent: Agent, batch: TensorDictBase) -> TensorDictBase:
    """One step on the sum of the `loss*` terms. Nothing is read back from the device."""
    terms = agent.loss(batch)
    total = torch.stack([term for name, term in terms.items() if name.startswith("loss")]).sum()
    agent.optimizer.zero_grad()
    (agent.loss_scale * total).backward()
    if agent.max_grad_norm is not None:
        torch.nn.utils.clip_grad_norm_(agent.loss.parameters(), agent.max_grad_norm)
    agent.optimizer.step()
    if agent.target_updater is not None:
        agent.target_updater.step()
    return terms.detach()
