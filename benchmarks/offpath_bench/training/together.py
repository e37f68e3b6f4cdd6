"""Several seeds' losses as one batched computation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import getattr_static
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# A module, and the name of one of its parameters or of one of a TorchRL loss's sets of them.
Slot = tuple[nn.Module, str]
READ_DATA = getattr_static(Tensor, "data").__get__


def stacked_terms(losses: Sequence[nn.Module], batches: Sequence[TensorDictBase]) -> dict[str, Tensor]:
    """Each loss's outputs on its batch, by `torch.vmap` over the first loss.

    The weights are stacked anew in each call, and the gradients flow back to their owners. So each seed
    keeps its own optimiser, targets and checkpoint, and no number of one seed reaches another.
    """
    slots = [list(_slots(loss)) for loss in losses]
    weights = [torch.stack([_weights(*slot) for slot in alike]) for alike in zip(*slots, strict=True)]

    def terms(own: list[Any], batch: TensorDictBase) -> dict[str, Tensor]:
        with _shadowed(slots[0], own), _DataAsDetach():
            return dict(losses[0](batch).items())

    # TorchRL's TD3 draws noise even to multiply it by 0.
    return torch.vmap(terms, randomness="same")(weights, torch.stack(list(batches)))


class _DataAsDetach(TorchFunctionMode):
    """TorchRL takes weights out of the graph with `.data`, which `torch.vmap` forbids."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].detach() if func == READ_DATA else func(*args, **(kwargs or {}))


def _slots(module: nn.Module) -> Iterator[Slot]:
    yield from ((module, name) for name, _ in module.named_parameters(recurse=False))
    for name, child in module.named_children():
        yield from [(module, name)] if isinstance(child, TensorDictParams) else _slots(child)


def _weights(module: nn.Module, name: str) -> Any:
    held = getattr(module, name)
    return (
        TensorDict(dict(held.items(True, True)), held.shape) if isinstance(held, TensorDictParams) else held
    )


@contextmanager
def _shadowed(slots: list[Slot], values: list[Any]) -> Iterator[None]:
    """A plain attribute is found before a registered one. `to_module` would lose the critics' dimension."""
    try:
        for (module, name), value in zip(slots, values, strict=True):
            # TorchRL caches detached weights, which would outlive this call.
            vars(module).update({name: value, "_cache": {}})
        yield
    finally:
        for module, name in slots:
            vars(module).pop(name, None)
            vars(module)["_cache"] = {}
