"""TD3+BC's options and defaults."""

from offpath_bench.algorithms.options import Count, Layers, NonNegative, Positive, TargetOptions
from offpath_bench.algorithms.spec import CONTINUOUS, LOGS, Algorithm, target_rate_for_budget


class TD3BCOptions(TargetOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 3e-4
    batch_size: Count = 256
    alpha: NonNegative = 2.5
    policy_noise: NonNegative = 0.2
    noise_clip: NonNegative = 0.5
    policy_delay: Count = 2


ALGORITHM = Algorithm(
    summary="TD3 with a cloning term",
    options=TD3BCOptions,
    paper=CONTINUOUS,
    logs={**LOGS, "target_rate": target_rate_for_budget(0.005)},
    revision=1,
    update_cost=0.9,
    online=False,
    varying=("learning_rate", "gamma", "target_rate", "alpha", "policy_noise", "noise_clip"),
    look=("#117733", "^"),
)
