"""Whether a stored action is one that a distribution can draw."""

from contextlib import suppress

import torch
from tensordict import NestedKey
from torch import Tensor
from torch import distributions as standard
from torch.distributions import Distribution, constraints
from torchrl.modules import (
    MaskedCategorical,
    MaskedOneHotCategorical,
    OneHotCategorical,
    TanhNormal,
    TruncatedNormal,
)

from offpath.data.choices import ChoiceLayout
from offpath.data.guard import Guard
from offpath.modules.distributions import Choices, ClippedNormal
from offpath.modules.specs import ACTION_MASK_KEY

# TorchRL's declare neither an event shape nor their own support.
TORCHRL_ONE_HOT = (OneHotCategorical, MaskedOneHotCategorical)


def check_support(guard: Guard, key: NestedKey, action: Tensor, distribution: Distribution) -> None:
    """`action` has the shape of a sample, or for `Choices` any stored one."""
    dims = len(distribution.batch_shape)
    if not _is_known(distribution):
        return
    if isinstance(distribution, Choices):
        guard.flag(ACTION_MASK_KEY, distribution.mask)
        guard.choices(key, action, distribution.layout, dims, distribution.mask)
    elif isinstance(distribution, ClippedNormal | TanhNormal | TruncatedNormal):
        guard.bounds(key, action, *_on(action, distribution.low, distribution.high))
    elif isinstance(distribution, standard.Independent):
        check_support(guard, key, action, distribution.base_dist)
    elif isinstance(distribution, standard.Categorical | standard.OneHotCategorical):
        size = getattr(distribution, "num_samples", distribution.param_shape[-1])
        one_hot = isinstance(distribution, (*TORCHRL_ONE_HOT, standard.OneHotCategorical))
        layout = ChoiceLayout((size,), one_hot, (size,) if one_hot else ())
        guard.choices(key, action, layout, dims, _mask(distribution, size))
    else:
        _check_declared(guard, key, action, distribution)


def _is_known(distribution: Distribution) -> bool:
    """A user's own `log_prob` may read actions otherwise than its base class does."""
    package = type(distribution).log_prob.__module__.partition(".")[0]
    return package in ("torch", "tensordict", "torchrl", "offpath") or (
        "support" in vars(type(distribution)) and not isinstance(distribution, standard.Categorical)
    )


def _mask(distribution: Distribution, size: int) -> Tensor | None:
    if isinstance(distribution, MaskedCategorical):
        # One that was given indices has no mask to show.
        with suppress(ValueError):
            return distribution.mask.expand(*distribution.batch_shape, size)
    return None


def _check_declared(guard: Guard, key: NestedKey, action: Tensor, distribution: Distribution) -> None:
    try:
        support = distribution.support
    except NotImplementedError:
        return
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if isinstance(support, constraints.interval):
        guard.bounds(key, action, *_on(action, support.lower_bound, support.upper_bound))
    elif support is not None and not constraints.is_dependent(support):
        reason = f"the policy's {type(distribution).__name__} cannot draw it"
        guard.refuse(key, action, ~support.check(action), reason)


def _on(action: Tensor, *bounds: Tensor | float) -> list[Tensor]:
    return [torch.as_tensor(bound, device=action.device) for bound in bounds]
