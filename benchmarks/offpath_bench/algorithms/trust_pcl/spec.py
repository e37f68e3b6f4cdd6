"""Trust-PCL's options and defaults."""

from offpath_bench.algorithms.options import (
    Clip,
    Count,
    Fraction,
    Layers,
    NonNegative,
    PathOptions,
    Positive,
    Rate,
)
from offpath_bench.algorithms.spec import VECTORS, Algorithm


class TrustPCLOptions(PathOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 1e-4
    batch_size: Count = 64
    gamma: Fraction = 0.995
    temperature: NonNegative = 0.0
    max_grad_norm: Clip = 40.0
    target_rate: Rate = 0.01
    kl_budget: Positive = 0.001
    clip_residual: Positive = 1.0
    replay_segments: Count = 5000
    replay_alpha: NonNegative = 0.001


ALGORITHM = Algorithm(
    summary="PCL within a trust region around its own recent past",
    options=TrustPCLOptions,
    paper=VECTORS,
    revision=1,
    update_cost=2.5,
    offline=False,
    replay="recent",
    varying=(),
    look=("#009E73", "H"),
)
