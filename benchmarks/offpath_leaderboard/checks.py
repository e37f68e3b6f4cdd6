"""How a comparison of runs becomes a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from offpath_bench.matrix.results.statistics import Interval, t_quantile
from offpath_bench.matrix.results.tables import SCORED, Results
from offpath_bench.report.entrants import entries

HOLDS, FAILS, UNDECIDED, PENDING = "holds", "does not hold", "undecided at this budget", "not run yet"
TIED = "no material difference"
# Weakest first.
VERDICTS = (PENDING, FAILS, UNDECIDED, TIED, HOLDS)
# A line that its rule leaves undecided is a tie if its interval lies within so many points of score.
MATERIAL = 5.0
# A lead must pass this, so that two policies which have learned nothing decide no claim.
LEAST_LEAD = 1.0
# To match a rival is to come within this share of its score.
MATCH_SHARE = 0.1
# In percent. The worst of the BCQ paper's twelve cells has 17.
NEAR = 25.0
DATA = "algorithm == 'data'"

# From the estimate, and the rival's own level.
Rule = Callable[[Interval, float], str]


def above(found: Interval, rival: float) -> str:
    return _verdict(found.low > LEAST_LEAD, found.high < -LEAST_LEAD)


def below(found: Interval, rival: float) -> str:
    return _verdict(found.high < -LEAST_LEAD, found.low > LEAST_LEAD)


def matches(found: Interval, rival: float) -> str:
    allowed = -max(MATCH_SHARE * rival, LEAST_LEAD)
    return _verdict(
        (found.low > allowed and rival > LEAST_LEAD) or found.low > LEAST_LEAD, found.high < allowed
    )


def near(found: Interval, rival: float) -> str:
    return _verdict(found.low > -NEAR and found.high < NEAR, found.low > NEAR or found.high < -NEAR)


@dataclass(frozen=True)
class Check:
    """The mean over the cells in `scope` of a `measure` of ours, less theirs. These three are queries."""

    label: str
    scope: str
    ours: str
    rule: Rule
    theirs: str | None = None
    measure: str = "score"

    def judge(self, runs: pd.DataFrame) -> tuple[str, Interval | None]:
        sides = [runs.query(self.scope).query(side) for side in (self.ours, self.theirs) if side]
        if any(side.empty for side in sides):
            raise ValueError(f"the matrix has no runs for {self}")
        if not all(side["status"].isin(SCORED).all() for side in sides):
            return PENDING, None
        cells = [
            [values.to_numpy(float) for _, values in side.groupby("contest")[self.measure]] for side in sides
        ]
        found = difference(*cells)
        if not np.isfinite(found).all():
            raise ValueError(f"a run has no finite {self.measure} for {self}")
        verdict = self.rule(found, float(np.mean([each.mean() for each in cells[-1]])))
        is_small = self.measure != "excess" and found.low >= -MATERIAL and found.high <= MATERIAL
        return TIED if verdict == UNDECIDED and is_small else verdict, found


def overall(verdicts: list[str]) -> str:
    """A claim is as weak as its weakest check."""
    return min(verdicts, key=VERDICTS.index)


def difference(ours: list[np.ndarray], theirs: list[np.ndarray] | None = None) -> Interval:
    """Of the means over cells, with Welch and Satterthwaite's interval: a bootstrap's is too narrow."""
    weighted = [each / len(ours) for each in ours] + [-each / len(theirs or []) for each in theirs or []]
    value = float(sum(each.mean() for each in weighted))
    variances = np.array([each.var(ddof=1) / len(each) for each in weighted])
    if not variances.any():
        return Interval(value, value, value)
    freedom = variances.sum() ** 2 / (variances**2 / [len(each) - 1 for each in weighted]).sum()
    half = float(t_quantile(freedom)) * math.sqrt(variances.sum())
    return Interval(value, value - half, value + half)


def measured(results: Results) -> pd.DataFrame:
    """Every wanted run with its `area` and its `excess`, and the data as an algorithm of its own."""
    runs = entries(results)
    # Bounded, so that one estimate which runs away does not swamp the interval.
    estimate, truth = runs["value_estimate"].clip(-1e30, 1e30), runs["true_value"]
    runs["excess"] = 100 * (estimate - truth) / np.maximum(estimate.abs(), truth.abs())
    runs["area"] = _areas(runs, results.curves)
    data = runs[runs["algorithm"] == "bc"].assign(algorithm="data", score=lambda rows: rows["data_score"])
    return pd.concat([runs, data], ignore_index=True)


def _areas(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.Series:
    """On one task all runs are evaluated at the same pace, and count up to the shortest regime's end."""
    points = runs["run_id"].map(curves["run_id"].value_counts()).astype(float)
    of_regime = points.groupby([runs["task"], runs["regime"]]).transform("max")
    window = of_regime.groupby(runs["task"]).transform("min")
    place = curves.groupby("run_id")["updates"].rank()
    within = curves[place <= curves["run_id"].map(window.set_axis(runs["run_id"]))]
    total = runs["run_id"].map(within.groupby("run_id")["score"].sum()).astype(float)
    # A run that ended early keeps its last score.
    return (total + (window - points).clip(lower=0) * runs["score"]) / window


def _verdict(holds: bool, fails: bool) -> str:
    return HOLDS if holds else FAILS if fails else UNDECIDED
