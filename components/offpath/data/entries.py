"""Entries of a batch, read with their shapes checked so that nothing broadcasts silently."""

from collections.abc import Iterable, Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor


def under_next(key: NestedKey) -> NestedKey:
    return ("next", key) if isinstance(key, str) else ("next", *key)


def unique(keys: Iterable[NestedKey]) -> list[NestedKey]:
    return list(dict.fromkeys(keys))


def entry(tensordict: TensorDictBase, key: NestedKey) -> Tensor:
    value = tensordict.get(key, None)
    if value is None:
        found = sorted(tensordict.keys(True, True), key=str)
        raise KeyError(f"{key!r} is missing; there are {found}. If it has another name, use set_keys.")
    return value


def entries(tensordict: TensorDictBase, keys: Sequence[NestedKey]) -> TensorDictBase:
    for key in keys:
        entry(tensordict, key)
    return tensordict.select(*keys)


def require_shape(key: NestedKey, value: Tensor, expected: Sequence[int]) -> Tensor:
    if value.shape != tuple(expected):
        raise ValueError(f"{key!r} has shape {tuple(value.shape)}, expected {tuple(expected)}")
    return value


def column(tensordict: TensorDictBase, key: NestedKey) -> Tensor:
    """A reward or a flag, which TorchRL stores as [*batch, 1], in the batch's shape."""
    return require_shape(key, entry(tensordict, key), (*tensordict.shape, 1)).squeeze(-1)


def per_step(tensordict: TensorDictBase, key: NestedKey) -> Tensor:
    """An entry with one number a step, stored as [*batch] or [*batch, 1], in the batch's shape."""
    value = entry(tensordict, key)
    return value if value.shape == tensordict.shape else column(tensordict, key)


def end_flags(
    tensordict: TensorDictBase, done_key: NestedKey, terminated_key: NestedKey
) -> tuple[Tensor, Tensor]:
    """Whether each step ends its episode, and whether it does so in a terminal state."""
    done = column(tensordict, under_next(done_key)).bool()
    if tensordict.get(under_next(terminated_key), None) is None:
        return done, done
    terminated = column(tensordict, under_next(terminated_key)).bool()
    return done | terminated, terminated


def next_entries(tensordict: TensorDictBase, keys: Iterable[NestedKey]) -> TensorDictBase:
    """The entries `keys` after each step, under their own names."""
    following = tensordict.select()
    for key in keys:
        value = tensordict.get(under_next(key), None)
        if value is None:
            raise KeyError(
                f"{under_next(key)!r} is missing, and a network reads {key!r}. Data collected with "
                "compact_obs=True needs TorchRL's NextStateReconstructor on its replay buffer."
            )
        following.set(key, require_shape(under_next(key), value, entry(tensordict, key).shape))
    return following


def select_rows(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where` with a condition on the leading dimensions."""
    return torch.where(
        condition.reshape(*condition.shape, *[1] * (chosen.ndim - condition.ndim)), chosen, other
    )
