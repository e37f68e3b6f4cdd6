"""Serving the random numbers that a loss or a policy asks torch for from a stream of its own.

Under `torch.vmap`, torch gives every member the same numbers, or numbers that depend on its place.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class OwnNoise(TorchFunctionMode):
    """Normal and uniform draws are made from `normals`, which gives so many standard normal numbers."""

    def __init__(self, normals: Callable[[int], Tensor]) -> None:
        super().__init__()
        self.normals = normals

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _DRAWS or kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        return _DRAWS[func](self._like, *args, **kwargs)

    def _like(self, like: Tensor) -> Tensor:
        return self.normals(like.shape.numel()).reshape(like.shape).to(like.device, like.dtype)


def taking_from(pool: Tensor) -> Callable[[int], Tensor]:
    """With rows in `pool`, each gives an equal part of a draw, in their order."""
    used, rows = 0, pool.shape[:-1].numel()

    def normals(count: int) -> Tensor:
        nonlocal used
        start, used = used, used - (-count // rows)
        return pool[..., start:used].flatten()[:count]

    return normals


def count_normals(work: Callable[[], object]) -> int:
    counts = []

    def normals(count: int) -> Tensor:
        counts.append(count)
        return torch.zeros(count)

    with OwnNoise(normals):
        work()
    return sum(counts)


_Like = Callable[[Tensor], Tensor]


def _normal(like: _Like, mean: Any, std: Any = 1.0, *size: Any, **settings: Any) -> Tensor:
    shaped = size or "size" in settings
    return (mean + std * like(torch.empty(*size, **settings) if shaped else mean + std)).detach()


def _uniform(normal: Tensor) -> Tensor:
    return torch.special.ndtr(normal).clamp(max=1 - torch.finfo(normal.dtype).eps)


def _dropout(
    like: _Like, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    return torch.where(_uniform(like(input)) < p, 0, input / ((1 - p) or 1)) if training and p else input


def _filled(blank: Tensor, values: Tensor) -> Tensor:
    """A tensor that the members share cannot hold the values of each, so they are only returned."""
    is_shared = torch._C._functorch.is_batchedtensor(values) > torch._C._functorch.is_batchedtensor(blank)
    return values if is_shared else blank.copy_(values)


_DRAWS: dict[Any, Callable[..., Tensor]] = {
    torch.randn: lambda like, *size, generator=None, **rest: like(torch.empty(*size, **rest)),
    torch.randn_like: lambda like, tensor, **rest: like(torch.empty_like(tensor, **rest)),
    torch.rand: lambda like, *size, generator=None, **rest: _uniform(like(torch.empty(*size, **rest))),
    torch.rand_like: lambda like, tensor, **rest: _uniform(like(torch.empty_like(tensor, **rest))),
    torch.normal: _normal,
    torch.nn.functional.dropout: _dropout,
    Tensor.normal_: lambda like, blank, mean=0, std=1, generator=None: _filled(
        blank, mean + std * like(blank)
    ),
    Tensor.uniform_: lambda like, blank, low=0, to=1, generator=None: _filled(
        blank, low + (to - low) * _uniform(like(blank))
    ),
}
