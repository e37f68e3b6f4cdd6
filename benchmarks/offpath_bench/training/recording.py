"""Recording a function of tensors once, to replay its operations without the Python around them."""

import gc
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from offpath_bench.support.files import cache_folder

Function = Callable[..., dict[str, Tensor]]

WARM_UP_CALLS = 3


@contextmanager
def undone(state: Sequence[Tensor]) -> Iterator[None]:
    """Recording runs a function for real, and perhaps only half way."""
    saved = [each.detach().clone() for each in state]
    try:
        yield
    finally:
        for tensor, value in zip(state, saved, strict=True):
            # An expanded tensor cannot be written to, by the function either.
            if 0 not in tensor.stride():
                tensor.data.copy_(value)


def traced(function: Function, inputs: Sequence[Tensor]) -> Function:
    """The same operations on the same weights, so the numbers equal the function's to the last bit."""
    return make_fx(function)(*inputs).forward


def compiled(trace: Function, inputs: Sequence[Tensor]) -> Function:
    # Torch's own cache lies in the temporary folder, which a restart or a cluster's next job finds empty.
    if "TORCHINDUCTOR_CACHE_DIR" not in os.environ or _is_torchs_default(
        os.environ["TORCHINDUCTOR_CACHE_DIR"]
    ):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder() / "compiled")
    # It would warn that it finds no CUDA runtime, which a CPU does not need.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    function = torch.compile(trace, fullgraph=True, dynamic=False)
    function(*inputs)
    return function


def _is_torchs_default(folder: str) -> bool:
    """Torch writes it to the environment as soon as it is imported far enough."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    return folder == default_cache_dir()


class CudaGraph:
    """Each call overwrites the outputs of the one before."""

    def __init__(self, function: Function, inputs: Sequence[Tensor]) -> None:
        # The graph holds only the addresses of the function's tensors.
        self.function, self.inputs = function, [each.clone() for each in inputs]
        self.graph, device = torch.cuda.CUDAGraph(), inputs[0].device
        stream = torch.cuda.Stream(device)
        torch.cuda.synchronize(device)
        # Freeing an earlier graph during the capture would spoil it.
        gc.collect()
        try:
            # After a failed capture, `torch.cuda.graph` stays on its stream.
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_CALLS):
                    function(*self.inputs)
                with torch.cuda.graph(self.graph, stream=stream):
                    self.outputs = function(*self.inputs)
        finally:
            torch.cuda.synchronize(device)

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        torch._foreach_copy_(self.inputs, inputs)
        self.graph.replay()
        return self.outputs
