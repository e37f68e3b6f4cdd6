"""Discrete BCQ's options and defaults."""

from typing import Annotated, Literal

from pydantic import Field

from offpath_bench.algorithms.options import Count, Fraction, Layers, Positive, QLearningOptions
from offpath_bench.algorithms.spec import LOGS, Algorithm


class DiscreteBCQOptions(QLearningOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 3e-4
    batch_size: Count = 64
    epsilon: Fraction = 0.1
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.3
    loss_function: Literal["smooth_l1", "l2"] = "smooth_l1"
    anneal: bool = False


ALGORITHM = Algorithm(
    summary="BCQ for discrete actions",
    options=DiscreteBCQOptions,
    paper={"discrete": {}},
    # Its greedy policy flickers without these. It keeps its slow target, as a faster one overestimates.
    logs={**LOGS, "batch_size": 256, "learning_rate": 1e-3, "anneal": True, "loss_function": "l2"},
    revision=1,
    update_cost=0.4,
    varying=("learning_rate", "gamma", "target_rate", "threshold"),
    look=("#E69F00", "8"),
)
