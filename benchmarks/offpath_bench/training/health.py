"""Telling when a run has diverged."""

import math
from copy import deepcopy
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import nn

from offpath.data import check_losses
from offpath_bench.evaluation.rollouts import greedy
from offpath_bench.tasks.catalog import Task
from offpath_bench.training.update import Terms

# Values this many times any possible return count as diverged.
FAR = 10
# A generous bound on a policy's entropy a step, in nats.
MAX_ENTROPY = 50
PROBED_ROWS = 16


class LastFinitePolicy:
    """Keeps a copy of the policy from the latest check at which it and the losses were finite."""

    def __init__(self, policy: nn.Module, continuous: bool) -> None:
        self.policy, self.continuous = policy, continuous
        self.weights = deepcopy(policy.state_dict())
        self.updates = 0

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.updates = state["weights"], state["updates"]

    def is_finite(self, batch: TensorDictBase) -> bool:
        tensors = list(self.policy.state_dict().values())
        # Weights that are finite but huge can still overflow on the way to an action.
        if self.continuous:
            observations = batch.select("observation").reshape(-1)[:PROBED_ROWS]
            with torch.no_grad(), greedy(0, observations["observation"].device):
                tensors.append(self.policy(observations)["action"])
        return bool(torch.stack([each.isfinite().all() for each in tensors]).all())

    def check(self, terms: Terms, batch: TensorDictBase, updates: int) -> str | None:
        """Keep the policy and return None, or put the kept one back and return what went wrong."""
        try:
            check_losses(terms)
            if not self.is_finite(batch):
                raise FloatingPointError("not finite: the policy's weights or actions")
        except FloatingPointError as error:
            self.policy.load_state_dict(self.weights)
            return f"{error} at update {updates}; the policy of update {self.updates} is scored"
        self.weights = {name: weight.clone() for name, weight in self.policy.state_dict().items()}
        self.updates = updates
        return None


def runaway_value(value: float, task: Task, options: dict[str, Any], max_reward: float) -> str | None:
    """A description of the critic's mean value if it is far past any possible return."""
    gamma = options["gamma"]
    horizon = task.time_limit if gamma == 1 else 1 / (1 - gamma)
    # A user's algorithm may mean something else by that name.
    temperature = given if isinstance(given := options.get("temperature"), int | float) else 0
    # At least 1, since a new critic's values are not 0 even where every reward is.
    possible = horizon * (max(max_reward, 1) + temperature * MAX_ENTROPY)
    if math.isfinite(value) and abs(value) <= FAR * possible:
        return None
    return f"the mean value is {value:.3g}, and no discounted return can pass {possible:.3g}"
