"""IQL's options and defaults."""

from offpath_bench.algorithms.options import Count, Fraction, Layers, NonNegative, Positive, TargetOptions
from offpath_bench.algorithms.spec import CONTINUOUS, LOGS, Algorithm, target_rate_for_budget


class IQLOptions(TargetOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 3e-4
    batch_size: Count = 256
    expectile: Fraction = 0.7
    inverse_temperature: NonNegative = 3.0


ALGORITHM = Algorithm(
    summary="Implicit Q-learning",
    options=IQLOptions,
    paper=CONTINUOUS,
    logs={**LOGS, "target_rate": target_rate_for_budget(0.005)},
    revision=1,
    update_cost=1.0,
    online=False,
    varying=("learning_rate", "gamma", "target_rate", "expectile", "inverse_temperature"),
    look=("#DDCC77", "P"),
)
