"""What Offpath's value estimators share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from itertools import zip_longest
from typing import Any

import torch
from tensordict import TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives.value import ValueEstimatorBase

from offpath._settings import RULES, checked


class Estimators(Enum):
    """The keys under which the estimators are registered with TorchRL. Their lower-case names are aliases."""

    SOFT_PATH = "Soft d-step path target"
    BATCH_CONSTRAINED = "Soft clipped double-Q target over candidate actions"


def using(params: TensorDictBase | None, module: TensorDictModuleBase) -> AbstractContextManager[Any]:
    """A context in which `module` runs on `params`, or on its own parameters for None."""
    if params is None or _holds(module, params):
        return nullcontext()
    return params.to_module(module, preserve_module_state=False)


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
