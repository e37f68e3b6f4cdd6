"""A batch cut into paths, and the networks' outputs on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.modules import set_recurrent_mode

from offpath.data.boundaries import FLAG_MARKER_KEYS, behind, find_links, marker_keys, repeated_endings
from offpath.data.entries import (
    column,
    end_flags,
    entries,
    next_entries,
    per_step,
    require_steps,
    select_rows,
    stored_head_key,
    under_next,
    unique,
)
from offpath.data.guard import Guard, can_read_back
from offpath.data.masks import fill_padding, mask_keys, numeric_mask_keys, read_masks
from offpath.modules.scoring import stored_log_prob
from offpath.modules.wiring import observation_keys, state_keys


@dataclass
class PathBatch:
    """Time is the last dimension of everything here, and padding has been overwritten."""

    time_dim: int
    # What the networks read at each step, and the stored action.
    steps: TensorDictBase
    # The observations after each step, where `needs_next` says that they are used.
    following: TensorDictBase
    reward: Tensor
    terminated: Tensor
    # Row t + 1 is the state after row t.
    linked: Tensor
    # A path may go on from row t through row t + 1.
    continues: Tensor
    needs_next: Tensor
    # A path starts here.
    starts: Tensor
    # For the stored actions, if they are to be checked.
    guard: Guard | None

    def restore(self, values: Tensor) -> Tensor:
        """Values of each step, with time back where the caller had it."""
        return values.transpose(self.time_dim, self.steps.ndim - 1)

    def log_prob(self, actor: TensorDictModuleBase, action_key: NestedKey) -> tuple[Tensor, TensorDictBase]:
        """log π of the stored actions, and all that the actor wrote."""
        outputs = self.steps.copy()
        with set_recurrent_mode(True):
            distribution = actor.get_dist(outputs)
        return stored_log_prob(distribution, self.steps, action_key, self.guard), outputs

    def values(
        self, network: TensorDictModuleBase, key: NestedKey, outputs: TensorDictBase | None = None
    ) -> tuple[Tensor, Tensor]:
        """V before and after each step. `outputs`, if given, are the network's on `steps`.

        Inside a path both come from one pass, so that one-step residuals telescope exactly.
        """
        if outputs is None:
            with set_recurrent_mode(True):
                outputs = network(self.steps.copy())
        value = per_step(outputs, key)
        after = torch.where(self.needs_next, self._value_after(network, key, outputs), 0)
        return value, torch.where(self.linked, value.roll(-1, -1), after)

    def _value_after(self, network: TensorDictModuleBase, key: NestedKey, outputs: TensorDictBase) -> Tensor:
        states, value = state_keys(network), per_step(outputs, key)
        # A recurrent module reads back from the device anyway, so picking the few rows costs nothing.
        picks = bool(states) and not torch.compiler.is_compiling()
        if picks and not self.needs_next.any():
            return torch.zeros_like(value)
        following = self.following.copy()
        for state in states:
            # The fresh state at the end of each run of steps; a stored one would be stale.
            following.set(state, outputs.get(under_next(state)))
        if "is_init" in network.in_keys:
            following.set("is_init", torch.zeros_like(self.linked).unsqueeze(-1))
        with set_recurrent_mode(False):
            after = per_step(network(following[self.needs_next] if picks else following), key)
        return torch.zeros_like(value).masked_scatter(self.needs_next, after) if picks else after


@dataclass
class PathReader:
    """Which entries make up the paths of a batch. `keys` are the tensor keys of a loss or an estimator."""

    networks: Sequence[TensorDictModuleBase]
    actor: TensorDictModuleBase | None
    keys: Any
    mask_key: NestedKey | None
    compare_observations: bool
    # Observations that are used if the batch has them.
    optional_observations: Sequence[NestedKey] = ()
    # Further entries of each step to carry along.
    extra_keys: Sequence[NestedKey] = ()
    check_actions: bool = True

    @property
    def in_keys(self) -> list[NestedKey]:
        keys, observed = self.keys, observation_keys(self.networks)
        outcome = [under_next(key) for key in (*observed, keys.reward, keys.done, keys.terminated)]
        optional = [*self.optional_observations, *map(under_next, self.optional_observations)]
        markers = [*marker_keys(keys.traj_ids), *mask_keys(self.mask_key), "steps_to_next_obs"]
        return unique(
            [
                *observed,
                *self._action_keys(),
                *self.extra_keys,
                *outcome,
                *self._states(),
                *optional,
                *markers,
            ]
        )

    def read(self, tensordict: TensorDictBase, time_dim: int | None) -> PathBatch:
        if tensordict.get("steps_to_next_obs", None) is not None:
            raise ValueError(
                "this batch went through MultiStep ('steps_to_next_obs'): its rewards are sums already and "
                "the log-probabilities of the skipped steps are gone. Use single steps and set path_length."
            )
        require_steps(tensordict)
        time_dim = _find_time_dim(tensordict, time_dim)
        batch = tensordict.select(*self.in_keys, strict=False)
        if time_dim != batch.ndim - 1:
            batch = batch.transpose(time_dim, batch.ndim - 1)
        present = [key for key in self.optional_observations if batch.get(key, None) is not None]
        observations = entries(batch, unique([*observation_keys(self.networks), *present]))
        observed = list(observations.keys(True, True))
        following = next_entries(batch, observed)
        done, terminated = end_flags(batch, self.keys.done, self.keys.terminated)

        masked, learned = read_masks(batch, self.mask_key)
        real = torch.ones_like(done) if masked is None else masked
        if self.mask_key == "auto" and masked is None:
            real = ~repeated_endings(batch, done)
        linked = find_links(batch, done, real, observed, self.keys.traj_ids, self.compare_observations)
        # NextStateReconstructor gives NaN for an observation that it lacks. Such a step only ends paths.
        usable = real & (linked | terminated | ~_all_nan(following, done))
        needs_next = usable & ~linked & ~terminated
        guard = Guard(masked, (time_dim, batch.ndim - 1)) if can_read_back(done) else None
        if guard is not None:
            self._check_flags(batch, guard, needs_next)

        steps = entries(batch, [*observed, *self._action_keys(), *self.extra_keys])
        steps = fill_padding(steps.update(batch.select(*self._states(), strict=False)), masked)
        for key in observed:
            following.set(key, select_rows(needs_next, following.get(key), steps.get(key)))
        if any("is_init" in network.in_keys for network in self.networks):
            self._require_states(batch, real & ~behind(linked))
            # Each run of padding is one sequence: TorchRL pads every sequence to the longest.
            steps.set("is_init", (~behind(linked) & (real | ~behind(~real))).unsqueeze(-1))
        return PathBatch(
            time_dim,
            steps,
            following,
            reward=torch.where(usable, column(batch, under_next(self.keys.reward)), 0),
            terminated=terminated,
            linked=linked,
            continues=linked & usable.roll(-1, -1),
            needs_next=needs_next,
            starts=usable if learned is None else usable & learned,
            guard=guard if self.check_actions else None,
        )

    def _check_flags(self, batch: TensorDictBase, guard: Guard, needs_next: Tensor) -> None:
        ends = map(under_next, (self.keys.done, self.keys.terminated))
        # What networks take as optional are action masks.
        action_masks = self.optional_observations if self.networks else ()
        guard.flags(batch, [*ends, *FLAG_MARKER_KEYS, *numeric_mask_keys(self.mask_key), *action_masks])
        Guard(needs_next, guard.swapped).flags(batch, map(under_next, action_masks))

    def _require_states(self, batch: TensorDictBase, first: Tensor) -> None:
        missing = [key for key in unique(self._states()) if batch.get(key, None) is None]
        if not missing or batch.get("is_init", None) is None or torch.compiler.is_compiling():
            return
        if (first & ~per_step(batch, "is_init").bool()).any():
            raise KeyError(
                f"a run of steps starts inside an episode, and {missing} is missing. Store the states, "
                "or leave 'is_init' out of the batch to start each run from a zero state."
            )

    def _states(self) -> list[NestedKey]:
        return [key for network in self.networks for key in state_keys(network)]

    def _action_keys(self) -> list[NestedKey]:
        if self.actor is None:
            return []
        heads = getattr(self.actor, "dist_sample_keys", [])
        if len(heads) < 2:
            return [self.keys.action]
        return [stored_head_key(name, self.keys.action) for name in heads]


def _all_nan(following: TensorDictBase, like: Tensor) -> Tensor:
    unknown = torch.zeros_like(like)
    for value in following.values(True, True):
        if value.is_floating_point():
            unknown = unknown | value.isnan().reshape(*like.shape, -1).all(-1)
    return unknown


def _find_time_dim(tensordict: TensorDictBase, time_dim: int | None) -> int:
    if time_dim is None:
        return tensordict.names.index("time") if "time" in tensordict.names else tensordict.ndim - 1
    if not -tensordict.ndim <= time_dim < tensordict.ndim:
        raise ValueError(f"time_dim is {time_dim}, and the batch size is {tuple(tensordict.shape)}")
    return time_dim % tensordict.ndim
