"""Steps to learn from, whether a regime made them or a user brought them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite, TensorSpec

from offpath.data import check_dataset
from offpath_bench.data.logs.images import without_images
from offpath_bench.data.statistics import Statistics
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.tasks.steps import episode_sums

# Measurements and estimators read these, and no learner does.
UNLEARNED_KEYS = (STATE_KEY, "propensity", "group")


@dataclass(frozen=True, eq=False)
class Dataset:
    # Whole episodes laid end to end, with raw observations and, if there is one, the simulator's state.
    # Nothing writes to them, so any number of learners share them.
    steps: TensorDictBase
    observation_spec: Composite
    action_spec: TensorSpec
    # Its checksum and mean return, and for made data the recipe and the versions.
    record: dict[str, Any] = field(default_factory=dict)
    # For each column of the observations that numbers images, those images.
    images: dict[int, Tensor] = field(default_factory=dict)

    def checked_on(self, device: torch.device) -> Self:
        check_dataset(self.steps.exclude(*UNLEARNED_KEYS), self.action_spec)
        images = {column: each.to(device) for column, each in self.images.items()}
        return replace(self, steps=self.steps.to(device), images=images)

    def in_units_of(self, reward: float) -> Self:
        key = "next", "reward"
        return (
            self if reward == 1 else replace(self, steps=self.steps.copy().set(key, self.steps[key] / reward))
        )

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.of(without_images(self.steps["observation"], self.images))

    @cached_property
    def return_range(self) -> float:
        # The last episode may have been cut short to fit.
        returns = episode_sums(self.steps, self.steps["next", "reward"])[:-1]
        return (returns.max() - returns.min()).item() if len(returns) else 0.0

    @cached_property
    def max_reward(self) -> float:
        """0 for demonstrations that have none."""
        return self.steps.get(("next", "reward"), torch.zeros(1)).abs().max().item()
