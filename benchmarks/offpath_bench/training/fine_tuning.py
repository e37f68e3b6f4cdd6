"""Online batches for an agent that learned from a dataset, which stays in its replay."""

from dataclasses import replace
from typing import Any

import torch
from tensordict import TensorDictBase

from offpath_bench.algorithms.agent import Agent
from offpath_bench.algorithms.blueprint import Blueprint, StandardizedPolicy
from offpath_bench.training.collected_steps import CollectedSteps
from offpath_bench.training.source import Batches
from offpath_bench.training.stored_steps import StoredSteps

# For an algorithm that has no such options, since it is meant for datasets.
EXPLORATION = {
    "continuous": {"epsilon": 0.0, "exploration_noise": 0.1},
    "discrete": {"epsilon": 0.1, "exploration_noise": 0.0},
}


class OldAndNewSteps(CollectedSteps):
    """Half of each batch is new steps, once there are that many, as in Ball et al. (2023).

    TorchRL's replay for this has neither our standardisation nor the draws that a loss is handed.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        agent: Agent,
        policy: StandardizedPolicy,
        old: StoredSteps,
        reward_scale: float,
    ) -> None:
        options = EXPLORATION[blueprint.task.kind] | blueprint.options | {"random_steps": 0}
        super().__init__(
            replace(blueprint, options=options), replace(agent, policy=policy), old.seed, old.device
        )
        self.old, self.reward_scale, self.max_reward = old, reward_scale, old.max_reward

    def pairs(self, count: int, generator: torch.Generator) -> TensorDictBase | None:
        steps = super().pairs(count, generator)
        return None if steps is None else self.old.standardized(steps)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"old": self.old.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.old.load_state_dict(state["old"])

    def _replay(self) -> Batches:
        """New steps take the place of old ones, and keep those rows' noise."""
        batch = next(self.old.iteration()).clone()
        count = min(-(-len(batch) // 2), len(self.buffer))
        new = self.old.standardized(self.buffer.sample()[:count])
        new["next", "reward"] = new["next", "reward"] * self.reward_scale
        if self.agent.next_actions:
            # The policy's own next action is nothing to stay close to.
            new["next"].update(batch["next"].select("action", "has_action")[:count].clone().zero_())
        for key in new.select(*batch.keys(True, True), strict=False).keys(True, True):
            batch[key][:count] = new[key]
        yield batch
