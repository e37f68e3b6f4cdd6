"""The weighted doubly robust estimator (Thomas and Brunskill 2016), for discrete actions."""

from torch import Tensor

from offpath_bench.evaluation.estimators.fqe import Values
from offpath_bench.evaluation.horizon import Horizon


def doubly_robust_gains(values: Values, weights: Tensor, horizon: Horizon, counts: Tensor) -> Tensor:
    """Q at the start, corrected by its residuals under the importance weights. Either may be wrong."""
    at_start = horizon.mean_sum(values.policy * (horizon.ages == 0), counts)
    return at_start + horizon.mean_sum(values.residuals, counts, weights) - horizon.logger_values(counts)
