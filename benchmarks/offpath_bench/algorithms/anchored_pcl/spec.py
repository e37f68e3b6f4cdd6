"""Anchored PCL's options and defaults."""

from offpath_bench.algorithms.options import (
    Count,
    Layers,
    NonNegative,
    PathLength,
    Positive,
    Rate,
    TargetOptions,
)
from offpath_bench.algorithms.spec import LOGS, VECTORS, Algorithm, target_rate_for_budget


class AnchoredPCLOptions(TargetOptions):
    hidden: Layers = [256, 256]
    batch_size: Count = 16
    target_rate: Rate = 0.02
    path_length: PathLength = 5
    prior_coeff: NonNegative = 1.0
    anchor_coeff: NonNegative = 10.0
    clip_residual: Positive = 4.0
    weight_decay: NonNegative = 0.3
    # The defaults are the first form's, which stored runs and matrices rely on.
    scale_free: bool = False
    offset: bool = False
    layer_norm: bool = False


SCALE_FREE = {
    "hidden": [256, 256, 256],
    "batch_size": 20,
    "path_length": 3,
    "prior_coeff": 1.0,
    "anchor_coeff": 0.05,
    "clip_residual": 10.0,
    "weight_decay": 1.0,
    "offset": True,
    "layer_norm": True,
}


ALGORITHM = Algorithm(
    summary="Our own: PCL held to a fixed batch by a model of its behaviour",
    options=AnchoredPCLOptions,
    paper=VECTORS,
    logs={**LOGS, "target_rate": target_rate_for_budget(0.02)},
    switches={"scale_free": SCALE_FREE},
    revision=1,
    update_cost=1.8,
    online=False,
    varying=(
        "learning_rate",
        "gamma",
        "target_rate",
        "prior_coeff",
        "anchor_coeff",
        "clip_residual",
        "weight_decay",
    ),
    look=("#AA4499", "p"),
)
