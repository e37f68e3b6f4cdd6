"""A cheap and cautious estimate of each candidate's gain, from one fit each, and the choice that follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from offpath_bench.evaluation.behaviour import Behaviour
from offpath_bench.evaluation.estimators.fqe import fit_values, fqe_gains, needed_updates
from offpath_bench.evaluation.evidence import Decide, Decisions
from offpath_bench.evaluation.horizon import Horizon
from offpath_bench.evaluation.resampling import whole_counts
from offpath_bench.evaluation.settings import Judging
from offpath_bench.evaluation.support import Support
from offpath_bench.evaluation.verdict import is_supported
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import greedy
from offpath_bench.support.workers import OnProgress

# The lower bound lies this many standard errors below the estimate.
CAUTION = 1.0
# In half ranges: continuous actions about this close count as agreeing.
NEAR = 0.5
MIN_AGREEMENT = 0.01


@dataclass(frozen=True)
class Screened:
    gain: float
    standard_error: float
    # The share of rows in which it acts as the logger did.
    agreement: float
    untried_actions: float
    is_supported: bool

    @property
    def lower_bound(self) -> float:
        return self.gain - CAUTION * self.standard_error


def screen(
    horizon: Horizon, policies: Sequence[Decide], settings: Judging, report: OnProgress
) -> list[Screened]:
    evidence, rows = horizon.evidence, horizon.rows
    with greedy(stream_seed(settings.seed, "screening")):
        asked, counts = [evidence.ask(each) for each in policies], whole_counts(evidence, len(policies))
        behaviour = Behaviour.fitted(evidence, settings.updates, report)
        values = fit_values(
            horizon, behaviour, asked, counts, min(settings.updates, needed_updates(horizon)), report
        )
        support = Support(horizon, behaviour)
    discounts, found = horizon.gamma ** horizon.ages.double(), []
    for decisions, gain, advantages, residuals in zip(
        asked, fqe_gains(values, horizon, counts), values.advantages, values.residuals, strict=True
    ):
        agreement = _agreement(horizon, decisions).mean().item()
        # The episodes' own spread, and the noise in Q, which the rows that agree must stand in for.
        spread = evidence.episodes[rows].bincount(discounts * advantages).var(correction=0)
        noise = (discounts * residuals).square().sum() / len(evidence.lengths)
        variance = (spread + noise * (1 - agreement) / max(agreement, MIN_AGREEMENT)) / evidence.unit_count
        untried = support.untried_share(decisions.now)
        supported = is_supported(untried, bool(evidence.space.choices)) and math.isfinite(gain)
        found.append(Screened(gain.item(), variance.sqrt().item(), agreement, untried, supported))
    return found


def choose(screened: Sequence[Screened | None]) -> int:
    """The highest lower bound among the supported. If there is none, the first, which clones the logger."""
    bounds = {index: each.lower_bound for index, each in enumerate(screened) if each and each.is_supported}
    return max(bounds, key=bounds.__getitem__, default=0)


def _agreement(horizon: Horizon, policy: Decisions) -> Tensor:
    evidence = horizon.evidence
    own, logged = policy.now[horizon.rows], evidence.actions[horizon.rows]
    if evidence.space.choices:
        return (own == logged).double()
    return torch.exp(-(evidence.encoded(own) - evidence.encoded(logged)).square().mean(-1) / NEAR**2)
