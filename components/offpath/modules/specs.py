"""What the default networks need to know about an env's specs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, OneHot, TensorSpec

from offpath.data.choices import ChoiceLayout, choice_layout

ACTION_MASK_KEY = "action_mask"
# TorchRL's transforms add these to an observation spec; they describe the bookkeeping, not the state.
BOOKKEEPING = ("is_init", "step_count", "traj_count", "episode_reward", "recurrent_state", ACTION_MASK_KEY)
# An entry with no more numbers than this is never an image, nor is one with a shorter side.
LARGEST_MATRIX, SHORTEST_SIDE = 1024, 16


@dataclass(frozen=True)
class Feature:
    """An observation entry. `classes` is the width of each element's one-hot code, if it is an index."""

    key: NestedKey
    shape: tuple[int, ...]
    classes: int | None
    dtype: torch.dtype = torch.float32
    is_image: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.shape) * (self.classes or 1)


@dataclass(frozen=True)
class Specs:
    """The specs of one env, without batch dimensions."""

    features: tuple[Feature, ...]
    action_key: NestedKey
    action_spec: TensorSpec
    masked: bool
    device: torch.device | None

    @property
    def observation_keys(self) -> list[NestedKey]:
        return [feature.key for feature in self.features]


def is_image(shape: Sequence[int], holds_bytes: bool) -> bool:
    """Two long sides, with channels before or after them. Only bytes may go without channels."""
    if len(shape) not in ((2, 3) if holds_bytes else (3,)) or math.prod(shape) <= LARGEST_MATRIX:
        return False
    channels, *sides = channels_first(tuple(shape))
    return channels <= SHORTEST_SIDE <= min(sides)


def channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 2:
        return (1, *shape)
    return shape if shape[0] <= shape[-1] else (shape[-1], *shape[:-1])


def read_specs(observation_spec: TensorSpec, action_spec: TensorSpec) -> Specs:
    if not isinstance(observation_spec, Composite):
        observation_spec = Composite(observation=observation_spec, device=observation_spec.device)
    batch = observation_spec.shape
    features = tuple(
        _feature(key, spec, len(batch))
        for key, spec in observation_spec.items(True, True)
        if not (key if isinstance(key, str) else key[-1]).startswith(BOOKKEEPING)
    )
    if not features:
        raise ValueError("the observation spec holds no observation")
    action_key, action_spec = single_action(action_spec)
    # An action spec that is unbatched already stays as it is.
    own_dims = 0 if type(action_spec) is Categorical else 1
    if action_spec.shape[: len(batch)] == batch and action_spec.ndim >= len(batch) + own_dims:
        for _ in batch:
            action_spec = action_spec[0]
    masked = observation_spec.get(ACTION_MASK_KEY, None) is not None
    return Specs(features, action_key, action_spec, masked, action_spec.device)


def single_action(spec: TensorSpec) -> tuple[NestedKey, TensorSpec]:
    if not isinstance(spec, Composite):
        return "action", spec
    leaves = list(spec.items(True, True))
    if len(leaves) != 1:
        keys = [key for key, _ in leaves]
        raise ValueError(f"expected one action entry, got {keys}; pass your own networks to PCLLoss instead")
    return leaves[0]


def discrete_action(spec: TensorSpec | None, qvalue_network: object) -> tuple[NestedKey, ChoiceLayout | None]:
    """The action's key and layout, from `spec` or else from the one that a `QValueActor` was given."""
    if spec is None:
        own = getattr(qvalue_network, "spec", None)
        spec = own.get("action", None) if isinstance(own, Composite) else None
    if spec is None:
        return "action", None
    key, spec = single_action(spec)
    return key, choice_layout(spec)


def is_discrete(spec: TensorSpec) -> bool:
    return isinstance(spec, Categorical | OneHot)


def action_bounds(spec: TensorSpec) -> tuple[Tensor, Tensor]:
    """The lowest and highest value of each dimension of an action vector. The spec may be batched."""
    if not isinstance(spec, Bounded) or not spec.dtype.is_floating_point or spec.ndim == 0:
        raise ValueError(
            f"expected a Bounded spec of a continuous action vector, got {type(spec).__name__} "
            f"of shape {tuple(spec.shape)}; DiscreteBCQLoss takes discrete actions"
        )
    low, high = (bound.expand(spec.shape).reshape(-1, spec.shape[-1]) for bound in (spec.low, spec.high))
    if not ((high - low).isfinite() & (high > low) & (low == low[0]) & (high == high[0])).all():
        raise ValueError(
            "action bounds must be finite, with high above low, and the same in every env; "
            f"got {spec.low.tolist()} to {spec.high.tolist()}"
        )
    return low[0].clone(), high[0].clone()


def given_bounds(spec: TensorSpec | None, bounds: tuple[Any, Any] | None) -> tuple[Tensor, Tensor]:
    """`action_bounds`, from whichever of the two was given."""
    if (spec is None) == (bounds is None):
        raise ValueError("give either action_spec or bounds")
    if bounds is not None:
        low, high = torch.broadcast_tensors(*(torch.as_tensor(each, dtype=torch.float64) for each in bounds))
        if low.ndim == 0:
            raise ValueError(
                "bounds must have one number for each dimension of the action, as ([-1, -1], [1, 1])"
            )
        spec = Bounded(low, high, dtype=torch.float64)
    return action_bounds(single_action(spec)[1])


def _feature(key: NestedKey, spec: TensorSpec, batch_dims: int) -> Feature:
    shape, classes = tuple(spec.shape[batch_dims:]), _classes(spec)
    return Feature(
        key, shape, classes, spec.dtype, classes is None and is_image(shape, spec.dtype == torch.uint8)
    )


def _classes(spec: TensorSpec) -> int | None:
    if isinstance(spec, MultiCategorical):
        return int(spec.nvec.max())
    # Binary is a subclass, and already as compact as a code can be.
    return int(spec.space.n) if type(spec) is Categorical else None
