"""Logs as the estimators read them, and what a policy would have done in them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from offpath_bench.data.logs.dataset import Steps, step_numbers
from offpath_bench.data.logs.images import Images
from offpath_bench.data.seeing import Components, in_parts
from offpath_bench.data.statistics import Statistics
from offpath_bench.evaluation.rollouts import Policy
from offpath_bench.support.workers import OnProgress
from offpath_bench.tasks.spaces import Actions

# From rows with a raw "observation", and an "action_mask" if the logs have one, to their actions.
Decide = Callable[[TensorDictBase], Tensor]

POLICY_ROWS = 1000
# Past this, a choice is told to Q by a random code, since a one-hot vector for every step would fill memory.
MAX_ONE_HOT = 64


@dataclass(frozen=True)
class Decisions:
    """A policy's action in each row's state, and in its next one where that has a use."""

    now: Tensor
    next: Tensor


class Evidence:
    """Every logged row, also a last one that lacks its next observation: it still has a reward."""

    def __init__(self, steps: Steps, space: Actions) -> None:
        self.steps, self.space = steps, space
        self.observations, self.actions = torch.tensor(steps.observations), torch.tensor(steps.actions)
        self.rewards, self.terminated = torch.tensor(steps.rewards).double(), torch.tensor(steps.terminated)
        self.lacks_next, self.lengths = torch.tensor(steps.dropped), torch.tensor(steps.lengths)
        self.ages = torch.from_numpy(step_numbers(steps.ends) - 1)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.is_cut = ~self.terminated[self.starts + self.lengths - 1]
        self.episodes = torch.arange(len(self.lengths)).repeat_interleave(self.lengths)
        self.units = torch.tensor(steps.units)
        self.next_observations, known = self.observations.clone(), np.flatnonzero(~steps.dropped)
        self.next_observations[known] = torch.from_numpy(steps.following(known))
        self.masks, self.next_masks = (
            None if each is None else torch.tensor(each)
            for each in (steps.action_masks, steps.next_action_masks)
        )
        components = Components(steps.observations, steps.images)
        self.caveats = components.caveats
        seen = [
            components.vectors(each.numpy(), steps.images)
            for each in (self.observations, self.next_observations)
        ]
        statistics = Statistics.of(seen[0])
        self.states, self.next_states = ((each - statistics.mean) / statistics.std for each in seen)
        generator, choices = torch.Generator().manual_seed(0), space.choices or 0
        self._codes = (
            torch.eye(choices)
            if choices <= MAX_ONE_HOT
            else torch.randn(choices, MAX_ONE_HOT, generator=generator)
        )

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    def encoded(self, actions: Tensor) -> Tensor:
        """Choices as vectors, and other actions with their bounds at ±1."""
        if self.space.choices:
            return take(self._codes, actions)
        low, high = torch.tensor(self.space.low), torch.tensor(self.space.high)
        return 2 * (actions - low) / (high - low) - 1

    def ask(self, decide: Decide) -> Decisions:
        """Once for each state, so that a policy that samples has one action there for every estimator."""
        rows, following = _rows(self.observations, self.masks), _rows(self.next_observations, self.next_masks)
        is_below = (following == rows.roll(-1, 0)).apply(lambda same: same.all(-1))
        is_new = ~(torch.stack(list(is_below.values())).all(0) | self.terminated | self.lacks_next)
        now, new = decide(torch.cat([rows, following[is_new]])).split([len(self), int(is_new.sum())])
        return Decisions(now, now.roll(-1, 0).index_put((is_new,), new))


def take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, which is several times slower."""
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def deciding(policy: Policy, images: Images, poll: OnProgress) -> Decide:
    @torch.no_grad()
    def decide(rows: TensorDictBase) -> Tensor:
        parts = []
        for part in in_parts(rows, images, POLICY_ROWS):
            parts.append(policy(part)["action"])
            poll(0.0)
        return torch.cat(parts)

    return decide


def _rows(observations: Tensor, masks: Tensor | None) -> TensorDictBase:
    masked = {} if masks is None else {"action_mask": masks}
    return TensorDict({"observation": observations, **masked}, len(observations))
