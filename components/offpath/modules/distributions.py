"""The action distributions of the default policies."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import one_hot

from offpath.data.choices import ChoiceLayout


class Choices(Distribution):
    """Independent categorical heads, whose logits lie side by side in the last dimension.

    Samples are written as `layout` says. Stored actions may be indices or one-hot.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}

    def __init__(self, logits: Tensor, layout: ChoiceLayout, mask: Tensor | None = None) -> None:
        super().__init__(logits.shape[:-1], torch.Size(layout.shape), validate_args=False)
        self.layout, self.mask = layout, mask
        if mask is not None:
            logits = logits.masked_fill(~mask.reshape(logits.shape).bool(), -torch.inf)
        # The backward pass of a split copies the gradient.
        self.heads = logits.split(list(layout.sizes), dim=-1) if len(layout.sizes) > 1 else (logits,)

    def log_probs(self) -> Sequence[Tensor]:
        """Of every choice, head by head, in float32 at least."""
        return [head.log_softmax(-1, torch.promote_types(head.dtype, torch.float32)) for head in self.heads]

    def log_prob(self, value: Tensor) -> Tensor:
        chosen = self.indices(value).split(1, dim=-1)
        heads = [head.gather(-1, index) for head, index in zip(self.log_probs(), chosen, strict=True)]
        return torch.cat(heads, dim=-1).sum(-1)

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        # The Gumbel trick, which unlike `multinomial` never reads back from a GPU.
        noise = [head.new_empty((*sample_shape, *head.shape)).exponential_().log() for head in self.heads]
        return self._written([(head - each).argmax(-1) for head, each in zip(self.heads, noise, strict=True)])

    def entropy(self) -> Tensor:
        # The clamp keeps a masked action's 0 · -inf out.
        heads = [head.log_softmax(-1).clamp(min=torch.finfo(head.dtype).min) for head in self.heads]
        return -torch.cat([head.exp() * head for head in heads], dim=-1).sum(-1)

    @property
    def mode(self) -> Tensor:
        return self._written([head.argmax(-1) for head in self.heads])

    @property
    def deterministic_sample(self) -> Tensor:
        return self.mode

    def stored_shapes(self) -> list[tuple[int, ...]]:
        """The shapes that a stored action may have; the first is that of a sample."""
        return [(*self.batch_shape, *event) for event in self.layout.stored_shapes()]

    def indices(self, action: Tensor) -> Tensor:
        """The choice of each head, as [*batch, heads]."""
        return self.layout.indices(action.reshape(*self.batch_shape, -1))

    def _written(self, indices: list[Tensor]) -> Tensor:
        if self.layout.one_hot:
            parts = [one_hot(index, size) for index, size in zip(indices, self.layout.sizes, strict=True)]
        else:
            parts = [index.unsqueeze(-1) for index in indices]
        return torch.cat(parts, dim=-1).reshape((*indices[0].shape, *self.layout.shape))


class ClippedNormal(Distribution):
    """A Gaussian whose samples are clipped, so that each bound holds the mass of the tail beyond it.

    PCL scores stored actions, many of which lie on a bound. Under a tanh-Gaussian their log-probabilities
    run into the thousands; here they stay of the size of any other action's.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}

    def __init__(self, loc: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> None:
        super().__init__(loc.shape[:-1], loc.shape[-1:], validate_args=False)
        self.loc, self.scale, self.low, self.high = loc, scale, low, high

    def log_prob(self, value: Tensor) -> Tensor:
        z = (value.clamp(self.low, self.high) - self.loc) / self.scale
        density = -z.square() / 2 - (self.scale * (2 * torch.pi) ** 0.5).log()
        at_low, at_high = value <= self.low, value >= self.high
        tail = _log_normal_cdf(torch.where(at_low, z, -z))
        return torch.where(at_low | at_high, tail, density).sum(-1)

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        noise = self.loc.new_empty((*sample_shape, *self.loc.shape)).normal_()
        return (self.loc + self.scale * noise).detach().clamp(self.low, self.high)

    def entropy(self) -> Tensor:
        """That of the Gaussian before it is clipped."""
        return (self.scale.log() + math.log(2 * math.pi * math.e) / 2).expand_as(self.loc).sum(-1)

    @property
    def deterministic_sample(self) -> Tensor:
        return self.loc.clamp(self.low, self.high)


def _log_normal_cdf(z: Tensor) -> Tensor:
    """`torch.special.log_ndtr`, from operations that `torch.vmap` can batch."""
    distance = torch.where(z < 0, -z, z) / 2**0.5
    nearer_tail = (torch.special.erfcx(distance) / 2).log() - distance.square()
    return torch.where(z < 0, nearer_tail, (-nearer_tail.exp()).log1p())
