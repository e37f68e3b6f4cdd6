"""Telling when a critic's values have run away."""

import math
from typing import Any

from offpath_bench.tasks.catalog import Task

# Values this many times any possible return count as diverged.
FAR = 10
# A generous bound on a policy's entropy a step, in nats.
MAX_ENTROPY = 50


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
