"""ReBRAC's options and defaults."""

from offpath_bench.algorithms.options import Count, Layers, NonNegative, TargetOptions
from offpath_bench.algorithms.spec import CONTINUOUS, Algorithm, target_rate_for_budget


class ReBRACOptions(TargetOptions):
    """The authors tune the two coefficients for each dataset. These are theirs for hopper-medium."""

    hidden: Layers = [256, 256, 256]
    batch_size: Count = 1024
    actor_bc_coeff: NonNegative = 0.01
    critic_bc_coeff: NonNegative = 0.001
    policy_noise: NonNegative = 0.2
    noise_clip: NonNegative = 0.5
    policy_delay: Count = 2


ALGORITHM = Algorithm(
    summary="TD3 with cloning terms for both the actor and the critics",
    options=ReBRACOptions,
    paper=CONTINUOUS,
    logs={"batch_size": 256, "target_rate": target_rate_for_budget(0.005)},
    revision=1,
    update_cost=1.0,
    online=False,
    varying=(
        "learning_rate",
        "gamma",
        "target_rate",
        "actor_bc_coeff",
        "critic_bc_coeff",
        "policy_noise",
        "noise_clip",
    ),
    look=("#EE7733", ">"),
)
