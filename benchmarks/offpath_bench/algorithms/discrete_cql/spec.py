"""Discrete CQL's options and defaults."""

from offpath_bench.algorithms.options import Count, Layers, NonNegative, Positive, Rate, TargetOptions
from offpath_bench.algorithms.spec import LOGS, Algorithm, target_rate_for_budget


class DiscreteCQLOptions(TargetOptions):
    """The defaults are the authors' for Atari, but for the network."""

    hidden: Layers = [256, 256]
    learning_rate: Positive = 5e-5
    batch_size: Count = 32
    target_rate: Rate = 1.0
    target_period: Count = 2000
    conservative_weight: NonNegative = 1.0


ALGORITHM = Algorithm(
    summary="Conservative Q-learning for discrete actions",
    options=DiscreteCQLOptions,
    paper={"discrete": {}},
    logs={
        **LOGS,
        "batch_size": 256,
        "learning_rate": 1e-3,
        "target_rate": target_rate_for_budget(0.005),
        "target_period": 1,
    },
    revision=1,
    update_cost=0.3,
    online=False,
    varying=("learning_rate", "gamma", "target_rate", "conservative_weight"),
    look=("#EE3377", "."),
)
