"""Entries of a batch, read with their shapes checked so that nothing broadcasts silently."""

import warnings
from collections.abc import Iterable, Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor


def under_next(key: NestedKey) -> NestedKey:
    return ("next", key) if isinstance(key, str) else ("next", *key)


def stored_head_key(name: NestedKey, action_key: NestedKey) -> NestedKey:
    """Where a head's action is stored: one written under "action" follows a renamed action key."""
    if isinstance(name, str) or name[0] != "action":
        return name
    return (action_key, *name[1:]) if isinstance(action_key, str) else (*action_key, *name[1:])


def unique(keys: Iterable[NestedKey]) -> list[NestedKey]:
    return list(dict.fromkeys(keys))


def entry(tensordict: TensorDictBase, key: NestedKey) -> Tensor:
    value = tensordict.get(key, None)
    if value is None:
        found = sorted(tensordict.keys(True, True), key=str)
        raise KeyError(
            f"{key!r} is missing from the entries that are read, {found}. "
            "If it has another name, pass that to set_keys, or as a *_key argument."
        )
    return value


def entries(tensordict: TensorDictBase, keys: Sequence[NestedKey]) -> TensorDictBase:
    for key in keys:
        entry(tensordict, key)
    return tensordict.select(*keys)


def warn_of_missing(key: NestedKey, consequence: str) -> None:
    """For an entry that the user named, and that TorchRL's contract lets a loss do without."""
    if not torch.compiler.is_compiling():
        warnings.warn(f"{key!r} is missing, so {consequence}", stacklevel=2)


def require_steps(tensordict: TensorDictBase) -> None:
    if tensordict.ndim == 0 or 0 in tensordict.shape:
        raise ValueError(f"expected a batch of steps, got a batch size of {tuple(tensordict.shape)}")


def as_batch(tensordict: TensorDictBase, reward_key: NestedKey) -> TensorDictBase:
    """Keyword calls come without a batch size, which the reward's shape gives."""
    if tensordict.ndim > 0:
        return tensordict
    key = under_next(reward_key)
    reward = entry(tensordict, key)
    if reward.ndim < 2 or reward.shape[-1] != 1:
        raise ValueError(f"{key!r} has shape {tuple(reward.shape)}, expected a batch's shape followed by 1")
    batch = tensordict.copy()
    batch.batch_size = reward.shape[:-1]
    return batch


def widened(values: Tensor) -> Tensor:
    """In float32 at least, since a sum in half precision keeps three digits."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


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
        if terminated_key not in ("terminated", done_key) or not isinstance(done_key, str):
            warn_of_missing(
                under_next(terminated_key),
                f"every {done_key!r} counts as terminal, time limits too. "
                "Name the right entry with set_keys(terminated=...), or that one if you mean it.",
            )
        return done, done
    terminated = column(tensordict, under_next(terminated_key)).bool()
    return done | terminated, terminated


def next_entries(tensordict: TensorDictBase, keys: Iterable[NestedKey]) -> TensorDictBase:
    """The entries `keys` after each step, under their own names."""
    following = tensordict.empty()
    for key in keys:
        value = tensordict.get(under_next(key), None)
        if value is None:
            raise KeyError(
                f"{under_next(key)!r} is missing, and {key!r} is needed after each step too. Store it there; "
                "for compact_obs=True, add TorchRL's NextStateReconstructor to the replay buffer."
            )
        following.set(key, require_shape(under_next(key), value, entry(tensordict, key).shape))
    return following


def select_rows(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where` with a condition on the leading dimensions."""
    return torch.where(
        condition.reshape(*condition.shape, *[1] * (chosen.ndim - condition.ndim)), chosen, other
    )
