"""CQL's options and defaults."""

from typing import Annotated

from pydantic import Field

from offpath_bench.algorithms.options import Count, Layers, NonNegative, Positive, TargetOptions
from offpath_bench.algorithms.spec import CONTINUOUS, LOGS, Algorithm, target_rate_for_budget


class CQLOptions(TargetOptions):
    hidden: Layers = [256, 256, 256]
    learning_rate: Positive = 3e-4
    batch_size: Count = 256
    actor_learning_rate: Positive = 1e-4
    conservative_weight: NonNegative = 5.0
    # From each of three distributions.
    num_candidates: Annotated[int, Field(ge=1, le=1000)] = 10


ALGORITHM = Algorithm(
    summary="Conservative Q-learning",
    options=CQLOptions,
    paper=CONTINUOUS,
    # Nearly all of an update's time goes to the candidates.
    logs={
        **LOGS,
        "learning_rate": 1e-3,
        "actor_learning_rate": 1e-3,
        "num_candidates": 2,
        "target_rate": target_rate_for_budget(0.005),
    },
    revision=1,
    # With the paper's ten candidates. With two it is about 1.
    update_cost=3.0,
    online=False,
    varying=("learning_rate", "actor_learning_rate", "gamma", "target_rate", "conservative_weight"),
    look=("#663300", "d"),
)
