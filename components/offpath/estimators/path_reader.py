"""Cutting a batch into paths."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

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
from offpath.data.masks import fill_padding, mask_keys, numeric_mask_keys, read_masks, read_prompt
from offpath.estimators.context import is_stepwise, refuse_hidden_context
from offpath.estimators.path_batch import PathBatch
from offpath.estimators.sequences import as_sequences
from offpath.modules.wiring import observation_keys, state_keys


@dataclass
class PathReader:
    """Which entries make up the paths of a batch."""

    networks: Sequence[TensorDictModuleBase]
    actor: TensorDictModuleBase | None
    keys: Any
    mask_key: NestedKey | None
    compare_observations: bool
    # Observations that are used if the batch has them.
    optional_observations: Sequence[NestedKey]
    check_actions: bool
    sequence_model: bool
    # Further entries of each step to carry along.
    extra_keys: Sequence[NestedKey] = ()

    @classmethod
    def of(cls, owner: Any, networks: Sequence[TensorDictModuleBase]) -> Self:
        """With the keys and settings of a loss or an estimator."""
        return cls(
            networks,
            owner.actor_network,
            owner.tensor_keys,
            owner.loss_mask_key,
            owner.compare_observations,
            owner.optional_observations,
            owner.check_actions,
            owner.sequence_model,
        )

    @property
    def in_keys(self) -> list[NestedKey]:
        keys, observed = self.keys, self._observed()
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
                *self._prompt_keys(),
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
        observations = entries(batch, unique([*self._observed(), *present]))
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

        steps = entries(batch, [*observed, *self._action_keys(), *self._padding_inputs(), *self.extra_keys])
        steps = fill_padding(steps.update(batch.select(*self._states(), strict=False)), masked)
        for key in observed:
            following.set(key, select_rows(needs_next, following.get(key), steps.get(key)))
        reads_starts = any("is_init" in network.in_keys for network in self.networks)
        if reads_starts or self.sequence_model:
            self._require_context(batch, real & ~behind(linked))
        if reads_starts:
            # Each run of padding is one sequence: TorchRL pads every sequence to the longest.
            steps.set("is_init", (~behind(linked) & (real | ~behind(~real))).unsqueeze(-1))
        paths = PathBatch(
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
        if self.sequence_model:
            return as_sequences(paths, real, read_prompt(batch, self.keys.prompt_mask), self._action_keys())
        if (prompt := tensordict.get(self.keys.prompt_mask, None)) is not None:
            prompt = prompt.bool().any() if torch.is_tensor(prompt) else None
            if not torch.compiler.is_compiling():
                warnings.warn(
                    f"{self.keys.prompt_mask!r} is ignored without sequence_model=True", stacklevel=2
                )
        return refuse_hidden_context(paths, real, prompt, self.networks)

    def _check_flags(self, batch: TensorDictBase, guard: Guard, needs_next: Tensor) -> None:
        ends = map(under_next, (self.keys.done, self.keys.terminated))
        # What networks take as optional are action masks.
        action_masks = self.optional_observations if self.networks else ()
        guard.flags(
            batch,
            [
                *ends,
                *FLAG_MARKER_KEYS,
                *numeric_mask_keys(self.mask_key),
                *action_masks,
                *self._prompt_keys(),
            ],
        )
        Guard(needs_next, guard.swapped).flags(batch, map(under_next, action_masks))

    def _require_context(self, batch: TensorDictBase, first: Tensor) -> None:
        missing = [key for key in unique(self._states()) if batch.get(key, None) is None]
        lacks_context = missing or (self.sequence_model and not all(map(is_stepwise, self.networks)))
        if not lacks_context or batch.get("is_init", None) is None or not can_read_back(first):
            return
        if not (first & ~per_step(batch, "is_init").bool()).any():
            return
        if missing:
            raise KeyError(
                f"a run of steps starts inside an episode, and {missing} is missing. Store the states, "
                "or leave 'is_init' out of the batch to start each run from a zero state."
            )
        raise ValueError(
            "a run of steps starts inside an episode, so a sequence model would lack the steps before it. "
            "Pass whole episodes, or leave 'is_init' out of the batch to give each run no earlier context."
        )

    def _observed(self) -> list[NestedKey]:
        return observation_keys(self.networks, *self._padding_inputs())

    def _padding_inputs(self) -> list[NestedKey]:
        """The padding masks that a sequence model reads, which are not needed after each step."""
        masks = numeric_mask_keys(self.mask_key) if self.sequence_model else []
        return [key for key in masks if any(key in network.in_keys for network in self.networks)]

    def _prompt_keys(self) -> list[NestedKey]:
        return [self.keys.prompt_mask] if self.sequence_model else []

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
