"""DQN's options and defaults."""

from typing import Annotated

from pydantic import Field

from offpath_bench.algorithms.options import Clip, Count, EmbeddingScale, Fraction, QLearningOptions
from offpath_bench.algorithms.spec import LOGS, LSTM, TABLE, Algorithm, target_rate_for_budget


class DQNOptions(QLearningOptions):
    """The defaults are the BCQ paper's, for continuous actions."""

    bins: Annotated[int, Field(ge=2, le=1000)] = 10
    double: bool = False
    target_period: Count = 1
    priority_alpha: Fraction = 0.0
    priority_beta: Fraction = 0.4
    replay_episodes: Count = 5000
    max_grad_norm: Clip = None
    embedding_scale: EmbeddingScale = None


DOUBLE = {"double": True, "priority_alpha": 0.6, "epsilon": 0.05, "target_rate": 1.0, "target_period": 100}

ALGORITHM = Algorithm(
    summary="Deep Q-learning: double and prioritized, or on ten bins of each continuous dimension",
    options=DQNOptions,
    paper={
        "discrete": {**DOUBLE, "hidden": [64, 64]},
        "continuous": {},
        "algorithmic": {**DOUBLE, **LSTM, "learning_rate": 0.005},
        "tree": {
            **DOUBLE,
            **TABLE,
            "replay_episodes": 10_000,
            "learning_rate": 1.0,
            "priority_alpha": 0.5,
            "priority_beta": 0.2,
        },
    },
    logs={**LOGS, "target_rate": target_rate_for_budget(0.005), "target_period": 1},
    revision=1,
    update_cost=0.5,
    replay="errors",
    takes_demonstrations=True,
    varying=("learning_rate", "gamma", "target_rate", "max_grad_norm"),
    look=("#999933", "X"),
)
