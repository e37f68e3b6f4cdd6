"""Estimates with 95% intervals. Runs come in labelled tables, so that seeds cannot be taken for tasks."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import stdtrit

CONFIDENCE = 0.95
RESAMPLES = 5000
# These bound the memory that many runs take.
DRAWN_AT_ONCE, NUMBERS_AT_ONCE = 250, 10**6


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def t_quantile(degrees_of_freedom: Any) -> Any:
    return stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)


def mean_interval(mean: pd.Series, deviation: pd.Series, count: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Student's. One seed has none."""
    count = count.astype(float)
    half = t_quantile(count - 1) * deviation / count**0.5
    return mean - half, mean + half


def interquartile_means(runs: pd.DataFrame, value: str, stratum: str, by: str) -> dict[Any, Interval]:
    """For each value of `by`, the mean of the middle half of its runs, with the strata weighted alike."""
    values, samples = runs[value].to_numpy(float), defaultdict(list)
    for (name, _), rows in sorted(cast(dict[Any, Any], runs.groupby([by, stratum]).indices).items()):
        samples[name].append(np.sort(values[rows]))
    return {name: _interquartile_interval(own) for name, own in samples.items()}


def probability_of_improvement(
    ours: pd.DataFrame, theirs: pd.DataFrame, value: str, stratum: str
) -> Interval:
    """That one of our runs beats one of theirs, in a stratum drawn at random. A tie counts half."""
    if set(ours[stratum]) != set(theirs[stratum]):
        raise ValueError(f"both sides need runs of every {stratum}")
    sides = _samples(ours, value, stratum), _samples(theirs, value, stratum)
    signs = [np.sign(first[:, None] - second) for first, second in zip(*sides, strict=True)]
    sizes = [len(each) for side in sides for each in side]

    def share_of_wins(counts: np.ndarray) -> np.ndarray:
        parts = np.split(counts, np.cumsum(sizes)[:-1])
        leads = [
            (first * (sign @ second)).sum(axis=0) / sign.size
            for sign, first, second in zip(signs, parts, parts[len(signs) :], strict=False)
        ]
        return (1 + np.mean(leads, axis=0)) / 2

    return _bootstrap(share_of_wins, sizes)


def _samples(runs: pd.DataFrame, value: str, stratum: str) -> list[np.ndarray]:
    """Sorted, so that the order of the rows has no bearing on the draws."""
    return [np.sort(values.to_numpy(float)) for _, values in runs.groupby(stratum)[value]]


def _interquartile_interval(samples: list[np.ndarray]) -> Interval:
    sizes, values = [len(each) for each in samples], np.concatenate(samples)
    order = values.argsort(kind="stable")
    weights = (1 / np.repeat(sizes, sizes) / len(sizes))[order, None]

    def mean(counts: np.ndarray) -> np.ndarray:
        # A run that straddles a quartile counts with its part inside.
        quantiles = (counts[order] * weights).cumsum(axis=0).clip(0.25, 0.75)
        return 2 * (values[order, None] * np.diff(quantiles, axis=0, prepend=0.25)).sum(axis=0)

    return _bootstrap(mean, sizes)


def _bootstrap(statistic: Callable[[np.ndarray], np.ndarray], sizes: list[int]) -> Interval:
    """Percentiles, with the seeds resampled within each sample. A lone seed would pass for a certainty.

    The statistic takes how often each run is drawn, with a column for each resample. So no resample is
    sorted, and the settings of a sweep share their draws; SciPy's bootstrap would take minutes over them.
    """
    value = float(statistic(np.ones((sum(sizes), 1)))[0])
    if min(sizes) < 2:
        return Interval(value, np.nan, np.nan)
    counts = _resampled_counts(tuple(sizes), RESAMPLES)
    parts = np.array_split(counts, -(-counts.size // NUMBERS_AT_ONCE), axis=1)
    tail = (1 - CONFIDENCE) / 2
    return Interval(value, *map(float, np.quantile(np.hstack([*map(statistic, parts)]), [tail, 1 - tail])))


@lru_cache(maxsize=16)
def _resampled_counts(sizes: tuple[int, ...], resamples: int) -> np.ndarray:
    """The draws of `scipy.stats.bootstrap` with `rng=0` and this `batch`, which published intervals have."""
    random, starts = np.random.default_rng(0), np.cumsum([0, *sizes])
    counts = np.empty((starts[-1], resamples), np.min_scalar_type(max(sizes)))
    for first in range(0, resamples, DRAWN_AT_ONCE):
        batch = min(DRAWN_AT_ONCE, resamples - first)
        drawn = [
            start + random.integers(0, size, (batch, size))
            for start, size in zip(starts, sizes, strict=False)
        ]
        places = np.hstack(drawn) * batch + np.arange(batch)[:, None]
        counts[:, first : first + batch] = np.bincount(places.ravel(), minlength=places.size).reshape(
            -1, batch
        )
    return counts
