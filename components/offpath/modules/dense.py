"""A linear layer with an optional ReLU, which uses oneDNN for large products on an x86 CPU.

Torch sends float32 products to MKL, which runs at half of oneDNN's rate on AMD's processors and cannot fuse
the ReLU. The choice depends on the shapes alone, so a seed's numbers never depend on a timing.
"""

import platform
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

# With fewer multiplications than this, oneDNN's fixed cost outweighs its gain.
MIN_MULTIPLICATIONS = 4_000_000
HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int, relu: bool) -> None:
        super().__init__(inputs, outputs)
        self.relu = relu

    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias, self.relu)


def relu_layers(sizes: Sequence[int]) -> list[Dense]:
    """A network from the first size to the last, with a ReLU after each layer but the last."""
    *inner, last = pairwise(sizes)
    return [*(Dense(*each, relu=True) for each in inner), Dense(*last, relu=False)]


def dense(rows: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    if not torch.compiler.is_compiling() and _suits_onednn(rows, weight):
        if not torch._C._are_functorch_transforms_active():
            return _OneDNNDense.apply(rows, weight, bias, relu)
        if _is_stacked_by_innermost_vmap(weight):
            return _EachInTurn.apply(rows, weight, bias, relu)
    output = nn.functional.linear(rows, weight, bias)
    return output.relu_() if relu else output


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    return (
        rows.numel() * weight.shape[0] >= MIN_MULTIPLICATIONS
        and HAS_ONEDNN
        and bool(torch.backends.mkldnn.enabled)
        and rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _is_stacked_by_innermost_vmap(weight: Tensor) -> bool:
    functorch = torch._C._functorch
    return (
        functorch.is_batchedtensor(weight) and functorch.maybe_get_level(weight) == functorch.current_level()
    )


class _EachInTurn(torch.autograd.Function):
    """A rule for `torch.vmap` alone, whose batched product would go to MKL."""

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        raise AssertionError("the weights are stacked, so the rule below applies")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, *inputs: Any) -> tuple[Tensor, int]:
        columns = [
            [each] * info.batch_size if dim is None else each.unbind(dim)
            for each, dim in zip(inputs, in_dims, strict=True)
        ]
        return torch.stack([dense(*own) for own in zip(*columns, strict=True)]), 0


class _OneDNNDense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        output = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "relu" if relu else "none", [], "")
        ctx.save_for_backward(rows, weight, output if relu else None)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (rows, weight, output) = gradients, ctx.saved_tensors
        if output is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, output, 0)
        flat = gradient.reshape(-1, weight.shape[0])
        of_rows, of_weight, of_bias, _ = ctx.needs_input_grad
        return (
            dense(gradient, weight.T) if of_rows else None,
            dense(flat.T, rows.reshape(-1, weight.shape[1]).T) if of_weight else None,
            flat.sum(0) if of_bias else None,
            None,
        )
