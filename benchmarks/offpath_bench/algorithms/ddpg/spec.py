"""DDPG's options and defaults."""

from offpath_bench.algorithms.options import NonNegative, Positive, QLearningOptions
from offpath_bench.algorithms.spec import CONTINUOUS, LOGS, Algorithm, target_rate_for_budget


class DDPGOptions(QLearningOptions):
    actor_learning_rate: Positive = 1e-4
    critic_weight_decay: NonNegative = 1e-2


ALGORITHM = Algorithm(
    summary="Deep Deterministic Policy Gradient",
    options=DDPGOptions,
    paper=CONTINUOUS,
    logs={**LOGS, "target_rate": target_rate_for_budget(0.005)},
    revision=1,
    update_cost=0.45,
    varying=("learning_rate", "gamma", "target_rate", "actor_learning_rate", "critic_weight_decay"),
    look=("#CC6677", "v"),
)
