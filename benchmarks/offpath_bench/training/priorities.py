"""Prioritized replay. TorchRL's needs a compiled extension, which loads with one torch release only."""

import torch
from torch import Tensor

# Keeps an item that is fitted exactly from never being drawn again.
MIN_ERROR = 1e-6


class Priorities:
    """Item i is drawn in proportion to |error_i|^α. New items, and the first `pinned`, get the highest."""

    def __init__(
        self, capacity: int, alpha: float, beta: float, generator: torch.Generator, pinned: int = 0
    ) -> None:
        self.alpha, self.beta, self.generator, self.pinned = alpha, beta, generator, pinned
        self.values = torch.ones(capacity, device=generator.device)
        self.highest = self.values.new_ones(())

    def state_dict(self) -> dict[str, Tensor]:
        return {"values": self.values, "highest": self.highest}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.values.copy_(state["values"])
        self.highest.copy_(state["highest"])

    def add(self, index: Tensor) -> None:
        self.values[index] = self.highest

    def draw(self, count: int, stored: int) -> tuple[Tensor, Tensor]:
        """Indices, and their importance weights, the largest of which is 1."""
        self.values[: self.pinned] = self.highest
        index = torch.multinomial(self.values[:stored], count, replacement=True, generator=self.generator)
        drawn = self.values[index]
        return index, (drawn / drawn.min()) ** -self.beta

    def update(self, index: Tensor, errors: Tensor) -> None:
        # A run whose errors are not finite is about to be stopped, and must not fail here first.
        values = (errors.float().nan_to_num(0, 0) + MIN_ERROR) ** self.alpha
        self.values.scatter_reduce_(0, index, values, "amax", include_self=False)
        self.highest = self.highest.maximum(values.max())
