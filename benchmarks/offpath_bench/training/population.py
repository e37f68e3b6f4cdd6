"""Agents of one shape, whose weights, optimiser state and coefficients are stacked once."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import SoftUpdate

from offpath_bench.algorithms.agent import Agent
from offpath_bench.support.errors import UserError, first_line
from offpath_bench.support.streams import forked
from offpath_bench.training.stack import Stack
from offpath_bench.training.stacked_adam import StackedAdam, by_row, clipped
from offpath_bench.training.update import Alone, Terms


def require_stackable(agents: Sequence[Agent]) -> None:
    for agent in agents:
        optimizer, updater = agent.optimizer, agent.target_updater
        is_plain = not any(group.get("amsgrad") or group.get("maximize") for group in optimizer.param_groups)
        if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW) or not is_plain:
            raise UserError(
                "an agent with fixed shapes needs Adam or AdamW, without amsgrad or maximize; "
                f"got {type(optimizer).__name__}"
            )
        if updater is not None and type(updater) is not SoftUpdate:
            raise UserError(
                "an agent with fixed shapes needs a SoftUpdate, which copies at tau=1; "
                f"got {type(updater).__name__}"
            )
        for name, setting in _shared_settings(agent).items():
            if setting != _shared_settings(agents[0])[name]:
                raise UserError(f"the members of a population must have the same {name}")


def _shared_settings(agent: Agent) -> dict[str, object]:
    groups = [(len(each["params"]), each["decoupled_weight_decay"]) for each in agent.optimizer.param_groups]
    names = ("samples", "noise", "next_actions", "actor_period", "target_period")
    settings = {name: getattr(agent, name) for name in names}
    return settings | {"kind of optimizer": groups, "kind of target_updater": type(agent.target_updater)}


class Population:
    """With several members, batches, noise and terms have a first dimension over them."""

    def __init__(self, agents: Sequence[Agent], device: torch.device) -> None:
        self.agents, self.first = agents, Alone(agents[0])
        self.stack = Stack(
            [nn.ModuleDict({"loss": each.loss, "policy": each.policy}) for each in agents], device
        )
        self.adam = StackedAdam([each.optimizer for each in agents], self.stack.of)

        def column(numbers: list[float]) -> Tensor:
            return self.adam.weights[0].new_tensor(numbers)

        self.scales = column([each.loss_scale for each in agents])
        limits = [each.max_grad_norm or torch.inf for each in agents]
        self.limits = column(limits) if min(limits) < torch.inf else None
        self.lagging: list[tuple[Tensor, Tensor]] = []
        if (updater := agents[0].target_updater) is not None:
            self.target_rates = column([1 - vars(each.target_updater)["eps"] for each in agents])
            self.lagging = [
                (self.stack.of(target), self.stack.of(source))
                for name, targets in updater.loss_module.named_children()
                if name.startswith("target_") and name.endswith("_params")
                for key, target in targets.items(True, True)
                if (
                    source := getattr(updater.loss_module, name.removeprefix("target_")).get(key)
                ).requires_grad
                and not target.is_set_to(source)
            ]

    def terms(self, batch: TensorDictBase, normals: Tensor | None) -> Terms:
        if len(self.agents) == 1:
            return self._terms_of_row(0, batch, normals)
        inputs = (batch,) if normals is None else (batch, normals)
        try:
            return self.stack.map(self.first.terms, self.stack.tensors, *inputs)
        except RuntimeError as error:
            if "vmap" not in str(error):
                raise
            raise UserError(f"the loss cannot join a population: {first_line(error)}") from error

    def descend(self, loss: Tensor) -> None:
        found = torch.autograd.grad(
            (self.scales * loss.movedim(0, -1)).sum(), self.adam.weights, allow_unused=True
        )
        gradients = {index: each for index, each in enumerate(found) if each is not None}
        if self.limits is not None:
            gradients = dict(zip(gradients, clipped(list(gradients.values()), self.limits), strict=True))
        self.adam.step(gradients)

    @torch.no_grad()
    def move_targets(self) -> None:
        for target, source in self.lagging:
            target.lerp_(source, by_row(self.target_rates, target))

    def step_schedulers(self) -> None:
        if schedulers := [each.scheduler for each in self.agents if each.scheduler is not None]:
            for scheduler in schedulers:
                scheduler.step()
            self.adam.follow_schedulers()

    def state(self) -> list[Tensor]:
        return [*self.stack.tensors, *self.adam.state]

    def release(self) -> None:
        self.stack.release()

    def require_own_terms(self, batch: TensorDictBase, normals: Tensor | None) -> None:
        """A number that a loss keeps out of the stack's sight would be the first member's for all."""
        # A batched product rounds differently, so only a gross change shows there.
        batched = None if normals is None else self.terms(batch, normals)
        for index, agent in enumerate(self.agents):
            noise = None if normals is None else normals[index]
            with forked(self.stack.device):
                own = Alone(agent).terms(batch[index], noise)
            with forked(self.stack.device):
                stacked = self._terms_of_row(index, batch[index], noise)
            for name, term in own.items():
                refusal = f"in a population, {name} is not what it is alone"
                if not torch.allclose(stacked[name], term, rtol=1e-5, atol=1e-6, equal_nan=True):
                    raise UserError(
                        f"{refusal}. Keep each option that may vary as a number or a buffer on the loss or "
                        "on one of its modules"
                    )
                if batched and not torch.allclose(batched[name][index], term, 0.02, 1e-3, equal_nan=True):
                    raise UserError(
                        f"{refusal}. Use what `normal_` or `uniform_` returns: noise = noise.normal_()"
                    )

    def _terms_of_row(self, index: int, batch: TensorDictBase, normals: Tensor | None) -> Terms:
        with self.stack.holding([each[index] for each in self.stack.tensors]):
            return self.first.terms(batch, normals)
