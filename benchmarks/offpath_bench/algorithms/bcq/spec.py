"""BCQ's options and defaults."""

from offpath_bench.algorithms.options import Count, Fraction, Layers, NonNegative, QLearningOptions
from offpath_bench.algorithms.spec import CONTINUOUS, LOGS, Algorithm, target_rate_for_budget


class BCQOptions(QLearningOptions):
    # None gives the paper's sizes, which differ between the VAE and the other networks.
    hidden: Layers | None = None  # type: ignore[assignment]
    num_candidates: Count = 10
    min_q_weight: Fraction = 0.75
    max_perturbation: NonNegative = 0.05
    latent_clip: NonNegative = 0.5


ALGORITHM = Algorithm(
    summary="Batch-Constrained Q-learning",
    options=BCQOptions,
    paper=CONTINUOUS,
    logs={**LOGS, "target_rate": target_rate_for_budget(0.005)},
    revision=1,
    update_cost=1.0,
    varying=("learning_rate", "gamma", "target_rate", "min_q_weight", "max_perturbation", "latent_clip"),
    look=("#332288", "o"),
)
