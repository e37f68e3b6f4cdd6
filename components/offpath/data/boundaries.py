"""Which neighbouring rows of a batch are consecutive steps. Time is the last batch dimension."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from offpath.data.entries import per_step, under_next, unique

SLICE_END_KEY = ("collector", "slice_end")
FLAG_MARKER_KEYS = (SLICE_END_KEY, "is_init")
EPISODE_KEYS = ("traj_ids", "episode")
COUNTER_KEYS = ("step_count", "step_in_sequence")


def marker_keys(traj_ids_key: NestedKey) -> list[NestedKey]:
    """Every entry that `find_links` looks at, if it is there, besides flags and observations."""
    return unique([traj_ids_key, *EPISODE_KEYS, "sequence_id", *COUNTER_KEYS, *FLAG_MARKER_KEYS, "index"])


def find_links(
    batch: TensorDictBase,
    done: Tensor,
    real: Tensor,
    observation_keys: Sequence[NestedKey],
    traj_ids_key: NestedKey,
    compare_observations: bool,
) -> Tensor:
    """Whether row t + 1 is the step after row t. Any one sign of a boundary is enough to cut."""
    linked = real & _ahead(real) & ~done
    if _has(batch, SLICE_END_KEY):
        linked = linked & ~per_step(batch, SLICE_END_KEY).bool()
    if _has(batch, "is_init"):
        linked = linked & ~_ahead(per_step(batch, "is_init").bool())
    for key in (traj_ids_key, *EPISODE_KEYS, "sequence_id"):
        if _has(batch, key):
            linked = linked & _equal_ahead(batch, key, key)
    for key in COUNTER_KEYS:
        if _has(batch, key):
            counter = per_step(batch, key)
            linked = linked & (_ahead(counter) == counter + 1)
    if compare_observations:
        for key in observation_keys:
            linked = linked & _equal_ahead(batch, under_next(key), key)
    # An episode id and a step count prove the order by themselves, however the steps were stored.
    counted = _has(batch, "step_count") and any(_has(batch, key) for key in (traj_ids_key, *EPISODE_KEYS))
    if batch.ndim == 1 and _has(batch, "index") and not counted:
        linked = linked & _stored_in_order(batch, observation_keys)
    return torch.cat([linked[..., :-1], torch.zeros_like(linked[..., :1])], dim=-1)


def repeated_endings(batch: TensorDictBase, done: Tensor) -> Tensor:
    """The unmarked padding of `rollout(break_when_all_done=True)`: a last step, copied to the end."""
    if batch.ndim < 2 or batch.names[-1] != "time":
        return torch.zeros_like(done)
    copied = done
    for key in batch.keys(True, True):
        if _has(batch, key):
            copied = copied & _equal_ahead(batch, key, key)
    return behind(copied).flip(-1).int().cumprod(-1).flip(-1).bool()


def behind(flags: Tensor) -> Tensor:
    """The flag of the row before; false for the first row."""
    return torch.cat([torch.zeros_like(flags[..., :1]), flags[..., :-1]], dim=-1)


def _ahead(values: Tensor) -> Tensor:
    return values.roll(-1, -1)


def _has(batch: TensorDictBase, key: NestedKey) -> bool:
    return isinstance(batch.get(key, None), Tensor)


def _equal_ahead(batch: TensorDictBase, key: NestedKey, key_ahead: NestedKey) -> Tensor:
    equal = batch.get(key) == batch.get(key_ahead).roll(-1, batch.ndim - 1)
    return equal.reshape(*batch.shape, -1).all(-1)


def _stored_in_order(batch: TensorDictBase, observation_keys: Sequence[NestedKey]) -> Tensor:
    """Whether a replay buffer's `index` rises by one along the storage's first, time, dimension."""
    index = batch.get("index").reshape(batch.shape[0], -1)
    stride = index.roll(-1, 0) - index
    in_order = (stride[:, 0] == 1) & (stride[:, 1:] == 0).all(-1)
    # Different steps under one index: the buffer stores whole rows, so its index says nothing about time.
    same_item = (stride == 0).all(-1)
    for key in observation_keys:
        in_order = in_order | (same_item & ~_equal_ahead(batch, key, key)).any()
    return in_order
