"""What Offpath's value estimators share."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum
from itertools import zip_longest
from typing import Any

import torch
from tensordict import TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule, TensorDictModuleBase, TensorDictSequential
from torch import Tensor, nn
from torchrl.modules import MLP, ValueOperator
from torchrl.objectives.value import ValueEstimatorBase

from offpath._settings import RULES, checked
from offpath.modules.dense import Dense
from offpath.modules.layers import ActionRange, FeatureMLP, Features
from offpath.modules.vae import ConditionalVAE

# These read their weights by attribute alone and never assign to them, so other weights can shadow theirs,
# at a tenth of the cost of `to_module`. Any other class, even a subclass, may depend on a real swap.
_SHADOWABLE = frozenset(
    {TensorDictModule, TensorDictSequential, ValueOperator, MLP}
    | {nn.Sequential, nn.ModuleList, nn.Linear, nn.LayerNorm}
    | {ConditionalVAE, FeatureMLP, Features, ActionRange, Dense}
)
# A module, the name of one of its weights, and the tensor to use for it.
_Slot = tuple[nn.Module, str, Tensor]


class Estimators(Enum):
    """The keys under which the estimators are registered with TorchRL. Their lower-case names are aliases."""

    SOFT_PATH = "Soft d-step path target"
    BATCH_CONSTRAINED = "Soft clipped double-Q target over candidate actions"


def using(params: TensorDictBase | None, module: TensorDictModuleBase) -> AbstractContextManager[Any]:
    """A context in which `module` runs on `params`, or on its own parameters for None."""
    if params is None:
        return nullcontext()
    if slots := _slots(params, module):
        # A shadow would hide a later swap in a shared layer, so a module's own weights get none.
        others = [(owner, name, each) for owner, name, each in slots if each is not _attribute(owner, name)]
        return _shadowed(others) if others else nullcontext()
    return nullcontext() if _holds(module, params) else params.to_module(module, preserve_module_state=False)


def using_each(
    params: TensorDictBase, module: TensorDictModuleBase, *, detach: bool = False
) -> Iterator[AbstractContextManager[Any]]:
    """`using` for each member of stacked `params`. Leave one context before taking the next."""
    if slots := _slots(params, module):
        stacks = [(owner, name, (each.detach() if detach else each).unbind()) for owner, name, each in slots]
        for member in range(len(params)):
            yield _shadowed([(owner, name, weights[member]) for owner, name, weights in stacks])
    else:
        # `params.detach()` would give a cached copy that ignores `.to()`.
        for weights in (params.data if detach else params).unbind(0):
            yield using(weights, module)


def _slots(params: TensorDictBase, module: nn.Module) -> list[_Slot] | None:
    """Where each of `params` belongs, or None if they have to be swapped in."""
    if torch.compiler.is_compiling():
        return None
    slots, pending = [], [(params, module)]
    while pending:
        weights, owner = pending.pop()
        if type(owner) not in _SHADOWABLE:
            return None
        for name, value in weights.items():
            if isinstance(value, Tensor):
                slots.append((owner, name, value))
            else:
                pending.append((value, _attribute(owner, name)))
    return slots


def _attribute(module: nn.Module, name: str) -> Any:
    """`getattr`, without the exception that Python raises and catches for each registered name."""
    return vars(module)[name] if name in vars(module) else nn.Module.__getattr__(module, name)


@contextmanager
def _shadowed(slots: list[_Slot]) -> Iterator[None]:
    """A plain attribute is found before a registered one."""
    outer = [(owner, name, vars(owner)[name]) for owner, name, _ in slots if name in vars(owner)]
    try:
        for owner, name, weight in slots:
            vars(owner)[name] = weight
        yield
    finally:
        for owner, name, _ in slots:
            vars(owner).pop(name, None)
        for owner, name, weight in outer:
            vars(owner)[name] = weight


def _holds(module: TensorDictModuleBase, params: TensorDictBase) -> bool:
    """Whether these are the module's own weights, as they usually are. Asking is cheaper than swapping."""
    if torch.compiler.is_compiling() or not isinstance(params, TensorDictParams):
        return False
    return all(own is given for own, given in zip_longest(module.parameters(), params.parameters()))


class Estimator(ValueEstimatorBase):
    gamma: Tensor

    def __init__(
        self,
        gamma: float | Tensor,
        value_network: TensorDictModuleBase | None,
        differentiable: bool,
        device: torch.device | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__(value_network=value_network, differentiable=differentiable, device=device)
        self.register_buffer(
            "gamma", torch.tensor(float(checked("gamma", gamma)), device=device, dtype=dtype)
        )
        # A loss adopts the settings named here, and imposes its own for the others.
        self.given_settings: Sequence[str] = ()
        self.set_keys()

    def _setting(self, name: str, value: Any, default: Any) -> Any:
        if value is None:
            return default
        self.given_settings = (*self.given_settings, name)
        return checked(name, value) if name in RULES else value
