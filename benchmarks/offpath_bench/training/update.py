"""The one update that every algorithm, regime, engine and device uses, for one agent or a population."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Protocol

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath_bench.algorithms.agent import Agent
from offpath_bench.training.noise import OwnNoise, taking_from
from offpath_bench.training.stacked_adam import adam_state

Terms = dict[str, Tensor]


class Learner(Protocol):
    """What an update is applied to."""

    def terms(self, batch: TensorDictBase, normals: Tensor | None) -> Terms: ...

    def descend(self, loss: Tensor) -> None: ...

    def move_targets(self) -> None: ...

    def step_schedulers(self) -> None: ...

    def state(self) -> Sequence[Tensor]:
        """Every tensor that an update may change."""

    def release(self) -> None: ...


def update(
    learner: Learner,
    batch: TensorDictBase,
    normals: Tensor | None = None,
    actor: bool = True,
    targets: bool = True,
    bfloat16: bool = False,
) -> Terms:
    """One step on the sum of the `loss*` terms, which it returns with the loss's other outputs.

    `normals` serve the draws that the loss makes itself. Nothing is read back from the device.
    """
    device = next(iter(batch.values(True, True))).device
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False) if bfloat16 else nullcontext():
        terms = learner.terms(batch, normals)
    counted = [
        term for name, term in terms.items() if name.startswith("loss") and (actor or name != "loss_actor")
    ]
    learner.descend(torch.stack(counted).sum(0))
    if targets:
        learner.move_targets()
    return {name: term.detach() for name, term in terms.items()}


class Alone:
    """An agent that its own optimiser and target updater step."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def terms(self, batch: TensorDictBase, normals: Tensor | None = None) -> Terms:
        with nullcontext() if normals is None else OwnNoise(taking_from(normals)):
            return dict(self.agent.loss(batch).items())

    def descend(self, loss: Tensor) -> None:
        agent = self.agent
        agent.optimizer.zero_grad()
        (agent.loss_scale * loss.sum()).backward()
        if agent.max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(agent.loss.parameters(), agent.max_grad_norm)
        agent.optimizer.step()

    def move_targets(self) -> None:
        if self.agent.target_updater is not None:
            self.agent.target_updater.step()

    def step_schedulers(self) -> None:
        if self.agent.scheduler is not None:
            self.agent.scheduler.step()

    def state(self) -> list[Tensor]:
        loss, optimizer = self.agent.loss, self.agent.optimizer
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        moments = [each for weight in weights for each in adam_state(optimizer, weight).values()]
        return [*loss.parameters(), *loss.buffers(), *moments]

    def release(self) -> None:
        pass
