"""Estimates with 95% intervals. Runs come in labelled tables, so that seeds cannot be taken for tasks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

CONFIDENCE = 0.95
RESAMPLES = 5000
# Bounds the memory that many runs take.
RESAMPLES_AT_ONCE = 250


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


def interquartile_mean(runs: pd.DataFrame, value: str, stratum: str) -> Interval:
    """The mean of the middle half of all the runs, each stratum having the same weight."""
    return _bootstrap(_interquartile_mean, _samples(runs, value, stratum))


def probability_of_improvement(
    ours: pd.DataFrame, theirs: pd.DataFrame, value: str, stratum: str
) -> Interval:
    """That one of our runs beats one of theirs, in a stratum drawn at random. A tie counts half."""
    if set(ours[stratum]) != set(theirs[stratum]):
        raise ValueError(f"both sides need runs of every {stratum}")
    return _bootstrap(_share_of_wins, _samples(ours, value, stratum) + _samples(theirs, value, stratum))


def _samples(runs: pd.DataFrame, value: str, stratum: str) -> list[np.ndarray]:
    """Sorted, so that the order of the rows has no bearing on the draws."""
    return [np.sort(values.to_numpy(float)) for _, values in runs.groupby(stratum)[value]]


def _bootstrap(statistic: Callable[..., np.ndarray], samples: list[np.ndarray]) -> Interval:
    """Percentiles, with the seeds resampled within each sample. A lone seed would pass for a certainty."""
    # It takes a second to import, and only a report needs it.
    from scipy.stats import bootstrap

    value = float(statistic(*samples))
    if min(map(len, samples)) < 2:
        return Interval(value, np.nan, np.nan)
    resample: Any = partial(bootstrap, n_resamples=RESAMPLES, batch=RESAMPLES_AT_ONCE, rng=0)
    found = resample(samples, statistic, vectorized=True, method="percentile", confidence_level=CONFIDENCE)
    return Interval(value, *map(float, found.confidence_interval))


def _interquartile_mean(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
    values = np.concatenate(samples, axis)
    weights = np.concatenate([np.full(each.shape[axis], 1 / each.shape[axis]) for each in samples])
    order = values.argsort(axis, kind="stable")
    # A run that straddles a quartile counts with its part inside.
    quantiles = (weights[order].cumsum(axis) / len(samples)).clip(0.25, 0.75)
    return 2 * (np.take_along_axis(values, order, axis) * np.diff(quantiles, prepend=0.25)).sum(axis)


def _share_of_wins(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
    half = len(samples) // 2
    leads = [
        np.sign(ours[..., :, None] - theirs[..., None, :]).mean((-2, -1))
        for ours, theirs in zip(samples[:half], samples[half:], strict=True)
    ]
    return (1 + np.mean(leads, axis=0)) / 2
