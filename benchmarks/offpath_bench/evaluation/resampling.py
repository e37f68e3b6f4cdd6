"""The bootstrap over whole episodes, or whole groups, and its intervals."""

from dataclasses import dataclass
from typing import Self

import torch
from scipy import stats
from torch import Tensor

from offpath_bench.evaluation.evidence import Evidence

RESAMPLES = 20
LEVEL = 0.95


def resampled_counts(evidence: Evidence, resamples: int = RESAMPLES) -> Tensor:
    """How often each episode occurs in each resample: [resamples, episodes].

    Each occurs equally often over all of them, so that their mean adds little noise of its own.
    """
    units = evidence.unit_count
    drawn = (torch.randperm(resamples * units) % units).view(resamples, units)
    return torch.stack([each.bincount(minlength=units) for each in drawn])[:, evidence.units].double()


def whole_counts(evidence: Evidence, members: int = 1) -> Tensor:
    """Every episode once."""
    return torch.ones(members, len(evidence.lengths), dtype=torch.float64)


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    @classmethod
    def around(cls, estimate: float, resampled: Tensor, units: int) -> Self:
        """From the resamples' deviation, since there are too few for percentiles."""
        if units < 2:
            return cls(estimate, torch.nan, torch.nan)
        quantile = stats.t.ppf((1 + LEVEL) / 2, min(len(resampled), units) - 1)
        half = float(quantile) * (units / (units - 1)) ** 0.5 * resampled.std().item()
        return cls(estimate, estimate - half, estimate + half)
