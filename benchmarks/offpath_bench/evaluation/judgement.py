"""Every estimator that applies, on the same resamples of the same episodes."""

import math
from dataclasses import dataclass

from torch import Tensor

from offpath_bench.evaluation.behaviour import Behaviour, propensities_of
from offpath_bench.evaluation.estimators.doubly_robust import doubly_robust_gains
from offpath_bench.evaluation.estimators.fqe import fit_values, fqe_gains, needed_updates
from offpath_bench.evaluation.estimators.importance import (
    effective_sample_size,
    importance_gains,
    importance_weights,
    last_weights,
)
from offpath_bench.evaluation.evidence import Decide
from offpath_bench.evaluation.horizon import Horizon
from offpath_bench.evaluation.resampling import Interval, resampled_counts, whole_counts
from offpath_bench.evaluation.support import Support
from offpath_bench.support.notices import notify
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import greedy
from offpath_bench.support.workers import OnProgress

# With fewer effective episodes, an interval from importance weights means little.
MIN_EFFECTIVE_SIZE = 30
# The weights should average 1. With less, no long episode follows the policy, and late rewards are missed.
MIN_MEAN_WEIGHT = 0.9


@dataclass(frozen=True)
class Finding:
    estimator: str
    value: Interval
    gain: Interval
    # That of the importance weights, for an estimator that has any.
    effective_sample_size: float | None
    # Whether it may contradict FQE.
    is_reliable: bool


@dataclass(frozen=True, kw_only=True)
class Judgement:
    gamma: float
    horizon: int
    episodes: int
    # The groups, or else the episodes.
    units: int
    logger_value: float
    untried_actions: float
    is_discrete: bool
    # FQE's is the first.
    findings: list[Finding]


def judge(horizon: Horizon, decide: Decide, updates: int, seed: int, report: OnProgress) -> Judgement:
    """`updates` is the most that a fit may take."""
    evidence = horizon.evidence
    for caveat in evidence.caveats:
        notify(caveat)
    with greedy(stream_seed(seed, "judgement")):
        policy, counts = evidence.ask(decide), resampled_counts(evidence)
        behaviour = Behaviour.fitted(evidence, updates, report)
        values = fit_values(
            horizon, behaviour, [policy], counts, min(updates, needed_updates(horizon)), report
        )
        untried = Support(horizon, behaviour).untried_share(policy.now)
    logger_value = horizon.logger_values(whole_counts(evidence)).item()
    logger_values = horizon.logger_values(counts)

    def finding(name: str, gains: Tensor, size: float | None = None, is_reliable: bool = True) -> Finding:
        # Without one episode that follows the policy to its end, the weights estimate nothing.
        gain, units = math.nan if size == 0 else gains.mean().item(), evidence.unit_count
        value = Interval.around(logger_value + gain, logger_values + gains, units)
        return Finding(name, value, Interval.around(gain, gains, units), size, is_reliable)

    findings = [finding("fqe", fqe_gains(values, horizon, counts))]
    if (propensities := propensities_of(evidence, behaviour)) is not None:
        weights = importance_weights(horizon, policy, propensities)
        size = effective_sample_size(lasts := last_weights(weights, horizon))
        is_enough, is_whole = size >= MIN_EFFECTIVE_SIZE, lasts.mean().item() >= MIN_MEAN_WEIGHT
        findings += [
            finding("doubly_robust", doubly_robust_gains(values, weights, horizon, counts), size, is_enough),
            finding(
                "importance_sampling",
                importance_gains(weights, horizon, counts),
                size,
                is_enough and is_whole,
            ),
        ]
    return Judgement(
        gamma=horizon.gamma,
        horizon=horizon.steps,
        episodes=len(evidence.lengths),
        units=evidence.unit_count,
        logger_value=logger_value,
        untried_actions=untried,
        is_discrete=bool(evidence.space.choices),
        findings=findings,
    )
