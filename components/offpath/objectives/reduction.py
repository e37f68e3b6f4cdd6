"""From one number a step to a loss term or a metric."""

from dataclasses import dataclass
from typing import Self

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from offpath.data.entries import per_step
from offpath.data.guard import Guard, can_read_back


@dataclass(frozen=True)
class Reduction:
    """Steps that are not counted give 0, whatever they hold."""

    kind: str
    # None means every step, and equal weights.
    counted: Tensor | None
    weights: Tensor | None

    @classmethod
    def of(cls, loss: LossModule, batch: TensorDictBase, counted: Tensor | None) -> Self:
        weights = None
        for key in weight_keys(loss):
            if batch.get(key, None) is not None:
                weights = per_step(batch, key).to(loss.gamma.dtype)
                if can_read_back(weights):
                    Guard(counted).weights(key, weights)
        return cls(loss.reduction, counted, weights)

    def term(self, values: Tensor) -> Tensor:
        if self.weights is None:
            if self.kind == "mean":
                return self._mean(values)
            values = self.each(values)
        else:
            weights = self.each(self.weights)
            values = self.each(values) * weights
            if self.kind == "mean":
                total = weights.sum()
                return values.sum() / torch.where(total == 0, 1, total)
        return values.sum() if self.kind == "sum" else values

    def metric(self, values: Tensor) -> Tensor:
        return self._mean(values.detach())

    def each(self, values: Tensor) -> Tensor:
        return values if self.counted is None else torch.where(self.counted, values, 0)

    def _mean(self, values: Tensor) -> Tensor:
        if self.counted is None:
            return values.mean()
        return self.each(values).sum() / self.counted.sum().clamp_min(1)


def weight_keys(loss: LossModule) -> list[NestedKey]:
    return [loss.tensor_keys.priority_weight] if loss.use_prioritized_weights else []
