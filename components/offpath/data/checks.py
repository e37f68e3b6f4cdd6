"""Checks that name the cause when data, or a loss computed from it, is unusable."""

from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, TensorSpec

from offpath.data.entries import entry

# Rounding, as from float64 to float32, may leave an action just past its bound.
BOUND_TOLERANCE = 1e-4


def check_dataset(
    data: TensorDictBase,
    action_spec: TensorSpec | None = None,
    *,
    action_key: NestedKey = "action",
    max_magnitude: float = 1e12,
) -> None:
    """Raise a `ValueError` that names the first NaN, infinite or huge value, or action out of bounds.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> check_dataset(TensorDict(observation=torch.tensor([[0.0, 1.0], [1e30, 2.0]]), batch_size=2))
        Traceback (most recent call last):
        ValueError: 'observation' at [1, 0] is 1e+30; values must be finite and within ±1e+12
    """
    for key, value in data.items(True, True):
        if isinstance(value, Tensor) and value.is_floating_point():
            usable = value.isfinite() & (value.abs() <= max_magnitude)
            _refuse_first(key, value, ~usable, f"values must be finite and within ±{max_magnitude:g}")
    if isinstance(action_spec, Bounded):
        action = entry(data, action_key)
        check_bounds(
            action_key, action, action_spec.low.to(action.device), action_spec.high.to(action.device)
        )


def check_losses(losses: TensorDictBase) -> None:
    """Raise a `FloatingPointError` that names each `loss*` term which is not finite."""
    names = [key for key, term in losses.items() if key.startswith("loss") and not term.isfinite().all()]
    if names:
        raise FloatingPointError(f"not finite: {', '.join(names)}")


def check_bounds(key: NestedKey, action: Tensor, low: Tensor, high: Tensor) -> None:
    # The usual case, in two operations.
    if action.clamp(low, high).equal(action):
        return
    slack = BOUND_TOLERANCE * (high - low)
    outside = (action < low - slack) | (action > high + slack)
    if outside.any():
        bounds = f"the action spec runs from {low.tolist()} to {high.tolist()}"
        _refuse_first(key, action, outside, f"{bounds}. Correct the spec, or clip the actions.")


def _refuse_first(key: NestedKey, value: Tensor, bad: Tensor, reason: str) -> None:
    if bad.any():
        place = bad.nonzero()[0].tolist()
        raise ValueError(f"{key!r} at {place} is {value[tuple(place)].item():g}; {reason}")
