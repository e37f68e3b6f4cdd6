"""The one update that every algorithm and regime uses."""

import torch
from tensordict import TensorDictBase

from offpath_bench.algorithms.agent import Agent


def update(agent: Agent, batch: TensorDictBase, number: int) -> TensorDictBase:
    """The `number`th step on the sum of the `loss*` terms. Nothing is read back from the device."""
    terms = agent.loss(batch)
    counted = terms if number % agent.actor_period == 0 else terms.exclude("loss_actor")
    total = torch.stack([term for name, term in counted.items() if name.startswith("loss")]).sum()
    agent.optimizer.zero_grad()
    (agent.loss_scale * total).backward()
    if agent.max_grad_norm is not None:
        torch.nn.utils.clip_grad_norm_(agent.loss.parameters(), agent.max_grad_norm)
    agent.optimizer.step()
    if agent.scheduler is not None:
        agent.scheduler.step()
    if agent.target_updater is not None and number % agent.target_period == 0:
        agent.target_updater.step()
    return terms.detach()
