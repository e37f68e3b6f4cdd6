"""A linear layer with an optional ReLU, which uses oneDNN for large products where that is faster.

Torch sends float32 products to MKL, which leaves AVX-512 unused on AMD's processors. The choice depends on
the processor and the shapes alone, so a seed's numbers never depend on a timing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

_PROCESSOR = torch.cpu.get_capabilities()
HAS_ONEDNN = torch.backends.mkldnn.is_available() and _PROCESSOR["architecture"] == "x86_64"
_MKL_LAGS = "AMD" in _PROCESSOR["cpu_name"] and _PROCESSOR.get("avx512_f")
# With fewer multiplications than this, the change of layout costs what oneDNN gains.
_min_multiplications = 50_000_000 if _MKL_LAGS else math.inf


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
        return _OneDNNDense.apply(rows, weight, bias, relu)
    output = nn.functional.linear(rows, weight, bias)
    return output.relu_() if relu else output


@contextmanager
def onednn_from(multiplications: float, kernel: Callable[..., Tensor] | None = None) -> Iterator[None]:
    """On any x86 processor. Each route rounds differently, and a stored result may depend on that."""
    global _min_multiplications, _kernel
    usual = _min_multiplications, _kernel
    _min_multiplications, _kernel = multiplications, kernel or _kernel
    try:
        yield
    finally:
        _min_multiplications, _kernel = usual


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    return (
        rows.numel() * weight.shape[0] >= _min_multiplications
        and HAS_ONEDNN
        and bool(torch.backends.mkldnn.enabled)
        and rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


@torch.library.custom_op("offpath::onednn_dense", mutates_args=())
def _onednn_dense(rows: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """One operator, since a trace cannot hold a tensor in oneDNN's layout."""
    output = nn.functional.linear(rows.to_mkldnn(), weight.contiguous(), bias).to_dense()
    return output.relu_() if relu else output


@_onednn_dense.register_fake
def _(rows: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    return rows.new_empty(*rows.shape[:-1], weight.shape[0])


_kernel: Callable[..., Tensor] = _onednn_dense


class _OneDNNDense(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        return _kernel(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        rows, weight, _, relu = inputs
        ctx.save_for_backward(rows, weight, output if relu else None)
        ctx.save_for_forward(rows, weight, output if relu else None)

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

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        (of_rows, of_weight, of_bias, _), (rows, weight, output) = tangents, ctx.saved_tensors
        tangent = dense(of_rows, weight) + dense(rows, of_weight, of_bias)
        return tangent if output is None else tangent * (output > 0)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *inputs: Any) -> tuple[Tensor, int]:
        """Each in turn, since a batched product would go to MKL."""
        columns = [
            [each] * info.batch_size if dim is None else each.unbind(dim)
            for each, dim in zip(inputs, in_dims, strict=True)
        ]
        outputs = [dense(*own) for own in zip(*columns, strict=True)]
        return torch.stack(outputs) if len(outputs) > 1 else outputs[0][None], 0
