"""Recording an update once, and replaying its tensor operations without the Python around them."""

from collections.abc import Callable
from operator import attrgetter, getitem
from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

Function = Callable[..., dict[str, Tensor]]


class Captured:
    """A function of tensors with fixed shapes: a CUDA graph on a GPU, and a trace on a CPU.

    Each call runs it exactly once. If it cannot be recorded, `failure` says why and it runs as it is.
    """

    def __init__(self, function: Function, device: torch.device) -> None:
        self.function = function
        self.failure: str | None = None
        self._completed: dict[str, Tensor] | None = None
        self._replay = (
            CudaGraphModule(self._run, device=device) if device.type == "cuda" else Trace(self._run)
        )

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        if self.failure:
            return self.function(*inputs)
        self._completed = None
        try:
            return self._replay(*inputs)
        except RuntimeError as error:
            # An error of the function itself is raised again here.
            outputs = self._completed or self.function(*inputs)
            self.failure = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            return outputs

    def _run(self, *inputs: Tensor) -> dict[str, Tensor]:
        outputs = self.function(*inputs)
        # CudaGraphModule runs the function for real just before it captures it.
        if not (inputs[0].is_cuda and torch.cuda.is_current_stream_capturing()):
            self._completed = outputs
        return outputs


class Trace:
    """The same operations on the same weights, so the numbers equal the function's to the last bit."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.warm = False
        self.graph: fx.GraphModule | None = None

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        if self.graph is not None:
            with torch.no_grad():
                return self.graph.forward(*inputs)
        if not self.warm:
            # An optimiser makes its state in its first step.
            self.warm = True
            return self.function(*inputs)
        outputs: dict[str, Tensor] = {}

        def recorded(*tensors: Tensor) -> dict[str, Tensor]:
            outputs.update(self.function(*tensors))
            return outputs

        self.graph = _with_views_taken_once(make_fx(recorded)(*inputs))
        return outputs


def _with_views_taken_once(traced: fx.GraphModule) -> fx.GraphModule:
    """Half of a trace looks weights up and takes views of them, and a view follows its weight anyway."""
    held: dict[fx.Node, Any] = {}
    for node in list(traced.graph.nodes):
        if node.op == "get_attr":
            held[node] = attrgetter(node.target)(traced).detach()
        elif node.target is torch.ops.aten.alias.default:
            node.replace_all_uses_with(node.args[0])
            traced.graph.erase_node(node)
        elif _is_view(node) and all(each in held for each in node.all_input_nodes):
            arguments, keywords = fx.map_arg((node.args, node.kwargs), held.__getitem__)
            held[node] = node.target(*arguments, **keywords)
    for node in reversed(held):
        if node.users:
            # A plain attribute, which is found faster than a parameter.
            vars(traced)[f"held_{node.name}"] = held[node]
            node.op, node.target, node.args, node.kwargs = "get_attr", f"held_{node.name}", (), {}
        else:
            traced.graph.erase_node(node)
    traced.recompile()
    return traced


def _is_view(node: fx.Node) -> bool:
    return node.target is getitem or getattr(node.target, "is_view", False)
