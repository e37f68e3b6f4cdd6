"""Checks that name the cause when data, or a loss computed from it, is unusable."""

from contextlib import suppress

from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, OneHot, TensorSpec

from offpath.data.boundaries import FLAG_MARKER_KEYS
from offpath.data.choices import choice_layout
from offpath.data.entries import entry, stored_head_key
from offpath.data.guard import Guard
from offpath.data.masks import numeric_mask_keys, read_masks

# At any depth, as under "next" or an agent's group.
FLAG_NAMES = ("done", "terminated", "truncated", "action_mask")
WEIGHT_KEY = "priority_weight"


def check_dataset(
    data: TensorDictBase,
    action_spec: TensorSpec | None = None,
    *,
    action_key: NestedKey = "action",
    max_magnitude: float = 1e12,
) -> None:
    """Raise a `ValueError` that names the first value which a loss could not read.

    That is a NaN, infinite or huge value, and outside padding also an action outside the choices or bounds
    of `action_spec`, a flag or a mask that is neither 0 nor 1, or a negative "priority_weight".

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> check_dataset(TensorDict(observation=torch.tensor([[0.0, 1.0], [1e30, 2.0]]), batch_size=2))
        Traceback (most recent call last):
        ValueError: 'observation' at [1, 0] is 1e+30; values must be finite and within ±1e+12
        >>> check_dataset(TensorDict(action=torch.tensor([3, 9]), batch_size=2), Categorical(4))
        Traceback (most recent call last):
        ValueError: 'action' at [1] is 9; a choice must be a whole number from 0 to 3
    """
    for key, value in data.items(True, True):
        if isinstance(value, Tensor) and value.is_floating_point():
            usable = value.isfinite() & (value.abs() <= max_magnitude)
            Guard().refuse(key, value, ~usable, f"values must be finite and within ±{max_magnitude:g}")
    guard = real_rows_guard(data)
    flags = [key for key in data.keys(True, True) if (key if isinstance(key, str) else key[-1]) in FLAG_NAMES]
    guard.flags(data, [*flags, *FLAG_MARKER_KEYS, *numeric_mask_keys("auto")])
    if isinstance(weights := data.get(WEIGHT_KEY, None), Tensor):
        guard.weights(WEIGHT_KEY, weights)
    for key, spec in _action_specs(data, action_spec, action_key).items():
        if isinstance(spec, Bounded):
            _check_bounded(guard, key, entry(data, key), spec)
        # TorchRL marks a number of choices that is not known yet with -1.
        elif isinstance(spec, Categorical | OneHot) and min(choice_layout(spec).sizes) > 0:
            _check_discrete(guard, key, entry(data, key), spec, data.ndim)


def check_losses(losses: TensorDictBase) -> None:
    """Raise a `FloatingPointError` that names each `loss*` term which is not finite."""
    names = [key for key, term in losses.items() if key.startswith("loss") and not term.isfinite().all()]
    if names:
        raise FloatingPointError(f"not finite: {', '.join(names)}")


def real_rows_guard(data: TensorDictBase) -> Guard:
    """For a reader that has no use for masks itself, and so cannot object to their shapes."""
    with suppress(ValueError):
        return Guard(read_masks(data, "auto")[0])
    return Guard()


def _action_specs(
    data: TensorDictBase, spec: TensorSpec | None, key: NestedKey
) -> dict[NestedKey, TensorSpec]:
    if not isinstance(spec, Composite):
        return {key: spec}
    leaves = list(spec.items(True, True))
    is_renamed = len(leaves) == 1 and isinstance(data.get(key, None), Tensor)
    return {key if is_renamed else stored_head_key(name, key): leaf for name, leaf in leaves}


def _check_bounded(guard: Guard, key: NestedKey, action: Tensor, spec: Bounded) -> None:
    low, high = (bound.expand(spec.shape).to(action.device) for bound in (spec.low, spec.high))
    # The leading dimensions of a batched env's spec need not be the data's.
    while low.ndim > 1 and action.shape[-low.ndim :] != low.shape:
        low, high = low.amin(0), high.amax(0)
    if low.numel() > 1 and action.shape[-low.ndim :] != low.shape:
        raise _misfit(key, action, spec)
    guard.bounds(key, action, *(bound.squeeze() if low.numel() == 1 else bound for bound in (low, high)))
    if not spec.dtype.is_floating_point:
        guard.whole(key, action)


def _check_discrete(guard: Guard, key: NestedKey, action: Tensor, spec: TensorSpec, batch_dims: int) -> None:
    # The spec may be a batched env's, and the data's batch size may leave dimensions out.
    specs = [spec]
    while specs[-1].ndim > (0 if type(spec) is Categorical else 1):
        specs.append(specs[-1][0])
    layouts, event = [choice_layout(each) for each in specs], action.shape[batch_dims:]
    exact = [(layout, batch_dims) for layout in layouts if event == layout.shape]
    coded = [(layout, batch_dims) for layout in reversed(layouts) if event in layout.stored_shapes()]
    deeper = [
        (layouts[-1], dims) for dims in range(action.ndim + 1) if action.shape[dims:] == layouts[-1].shape
    ]
    # Without a batch size, as many indices as there are choices are no one-hot row.
    readings = exact + (coded + deeper if batch_dims else deeper + coded)
    if not readings:
        raise _misfit(key, action, spec)
    guard.choices(key, action, *readings[0])


def _misfit(key: NestedKey, action: Tensor, spec: TensorSpec) -> ValueError:
    return ValueError(f"{key!r} has shape {tuple(action.shape)}; its spec has {tuple(spec.shape)}")
