"""Adam on stacked weights. Torch's takes one learning rate for a tensor, and here each row has its own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

CLIP_EPSILON = 1e-6


def adam_state(optimizer: torch.optim.Optimizer, weight: Tensor) -> dict[str, Tensor]:
    """Torch would make it in the first step, which is then unlike the others."""
    if not optimizer.state[weight]:
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}
    return optimizer.state[weight]


def by_row(numbers: Tensor, like: Tensor) -> Tensor:
    return numbers.view(-1, *[1] * (like.ndim - 1))


def clipped(gradients: Sequence[Tensor], limits: Tensor) -> list[Tensor]:
    """As `clip_grad_norm_`, for each member."""
    norms = torch.stack([each.reshape(len(each), -1).norm(dim=1) for each in gradients]).norm(dim=0)
    factors = (limits / (norms + CLIP_EPSILON)).clamp(max=1)
    return [each * by_row(factors, each) for each in gradients]


class StackedAdam:
    """The members' own optimisers hold rows of its state, so their `state_dict`s are up to date."""

    def __init__(
        self, optimizers: Sequence[torch.optim.Optimizer], stacked: Callable[[Tensor], Tensor]
    ) -> None:
        self.optimizers = optimizers
        for each in optimizers:
            # Torch's schedulers would warn that it is never stepped.
            vars(each)["_opt_called"] = True
        groups = optimizers[0].param_groups
        places = [
            (group, index)
            for group, settings in enumerate(groups)
            for index, weight in enumerate(settings["params"])
            if weight.requires_grad
        ]
        self.groups = [group for group, _ in places]
        self.weights = [stacked(groups[group]["params"][index]) for group, index in places]
        states = [
            [adam_state(each, each.param_groups[group]["params"][index]) for each in optimizers]
            for group, index in places
        ]
        self.steps, self.means, self.squares = (
            [self._shared(alike, name) for alike in states] for name in ("step", "exp_avg", "exp_avg_sq")
        )
        self.decays = [
            any(each.param_groups[group]["weight_decay"] for each in optimizers) for group in self.groups
        ]
        self.decoupled = [groups[group]["decoupled_weight_decay"] for group in self.groups]
        self.settings = self._read_settings().to(self.weights[0].device)

    @property
    def state(self) -> list[Tensor]:
        return [*self.steps, *self.means, *self.squares]

    def follow_schedulers(self) -> None:
        self.settings.copy_(self._read_settings(), non_blocking=True)

    @torch.no_grad()
    def step(self, gradients: dict[int, Tensor]) -> None:
        """`gradients` are by the weights' indices. As in torch, a weight without one is left alone."""
        steps = [self.steps[index] for index in gradients]
        torch._foreach_add_(steps, 1)
        own = torch.stack([self.settings[self.groups[index]] for index in gradients], dim=1)
        rate, first_rate, second_rate, epsilon, decay = own
        first_bias, second_bias = (-(torch.stack(steps) * (-each).log1p()).expm1() for each in own[1:3])
        root = second_bias.sqrt()
        factors = torch.stack(
            [first_rate, second_rate, epsilon * root, -rate * root / first_bias, decay, rate], 1
        )
        for (index, gradient), numbers in zip(gradients.items(), factors, strict=True):
            weight, mean, square = self.weights[index], self.means[index], self.squares[index]
            first_rate, second_rate, floor, stride, decay, rate = numbers.view(
                6, -1, *[1] * (weight.ndim - 1)
            )
            if self.decays[index] and self.decoupled[index]:
                weight.mul_(1 - rate * decay)
            elif self.decays[index]:
                gradient = gradient.addcmul(weight, decay)
            mean.lerp_(gradient, first_rate)
            square.lerp_(gradient * gradient, second_rate)
            weight.addcmul_(mean / square.sqrt().add_(floor), stride)

    def _read_settings(self) -> Tensor:
        """[groups, settings, members]"""

        def read(group: dict[str, Any]) -> list[float]:
            rates = (1 - beta for beta in group["betas"])
            return [float(each) for each in (group["lr"], *rates, group["eps"], group["weight_decay"])]

        numbers = [[read(group) for group in each.param_groups] for each in self.optimizers]
        return torch.tensor(numbers, dtype=self.weights[0].dtype).permute(1, 2, 0).contiguous()

    def _shared(self, states: Sequence[dict[str, Tensor]], name: str) -> Tensor:
        stacked = torch.stack([state[name] for state in states]).to(self.weights[0].device)
        for state, row in zip(states, stacked, strict=True):
            state[name] = row
        return stacked
