"""How a discrete action is written down: as indices, or one-hot."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torchrl.data import Categorical, MultiCategorical, MultiOneHot, OneHot, TensorSpec


@dataclass(frozen=True)
class ChoiceLayout:
    """A discrete action: the number of choices of each head, and how the env wants it written."""

    sizes: tuple[int, ...]
    one_hot: bool
    shape: tuple[int, ...]

    def stored_shapes(self) -> list[tuple[int, ...]]:
        """The shapes that one step's stored action may have; the first is the env's."""
        sizes = self.sizes
        shapes = [self.shape, (len(sizes),), (sum(sizes),), (len(sizes), sizes[0])]
        return [*shapes, ()] if len(sizes) == 1 else shapes

    def is_one_hot(self, width: int) -> bool:
        """Whether a stored action of so many numbers is."""
        return width != len(self.sizes) or (self.one_hot and width == sum(self.sizes))

    def indices(self, action: Tensor) -> Tensor:
        """The choice of each head, as [*batch, heads], from stored actions as [*batch, width]."""
        if not self.is_one_hot(action.shape[-1]):
            return action.long()
        codes = action if action.is_floating_point() else action.long()
        return torch.stack([code.argmax(-1) for code in codes.split(list(self.sizes), dim=-1)], dim=-1)


def choice_layout(spec: TensorSpec) -> ChoiceLayout:
    """The layout of an unbatched discrete spec."""
    shape = tuple(spec.shape)
    if isinstance(spec, MultiOneHot):
        return ChoiceLayout(tuple(int(size) for size in spec.nvec), True, shape)
    if isinstance(spec, MultiCategorical):
        return ChoiceLayout(tuple(spec.nvec.flatten().tolist()), False, shape)
    if isinstance(spec, OneHot):
        return ChoiceLayout((shape[-1],) * math.prod(shape[:-1]), True, shape)
    if isinstance(spec, Categorical):
        return ChoiceLayout((int(spec.space.n),) * math.prod(shape), False, shape)
    raise ValueError(f"expected a discrete action spec, got {type(spec).__name__}")
