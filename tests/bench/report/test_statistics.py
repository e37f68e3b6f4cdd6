"""The statistics, on cases small enough to work out."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from offpath_bench.matrix.results.statistics import (
    interquartile_means,
    probability_of_improvement,
)


def runs(**tasks):
    return pd.DataFrame(
        [(task, each) for task, scores in tasks.items() for each in scores], columns=["task", "score"]
    )


def iqm(**tasks):
    return interquartile_means(runs(**tasks).assign(entrant="a"), "score", "task", "entrant")["a"]


def beats(ours, theirs):
    return probability_of_improvement(runs(**ours), runs(**theirs), "score", "task")


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        # The middle four of eight, whatever lies outside them.
        ({"a": [-900, 2, 3, 6], "b": [1, 4, 7, 900]}, (2 + 3 + 4 + 6) / 4),
        # The quartiles cut a quarter of the first and the last run in: (0/4 + 6 + 48/4) / 1.5.
        ({"a": [0, 6, 48]}, 12),
        # Each task is half of the whole, however many seeds it has.
        ({"a": [0, 0], "b": [10] * 6}, 5),
    ],
)
def test_the_interquartile_mean(tasks, expected):
    assert iqm(**tasks).value == pytest.approx(expected)


def test_it_is_the_usual_trimmed_mean_where_the_runs_divide_by_four():
    scores = np.random.default_rng(0).normal(size=(4, 3))
    assert iqm(**dict(zip("abcd", scores, strict=True))).value == pytest.approx(
        stats.trim_mean(scores, 0.25, axis=None)
    )


def test_seeds_are_resampled_and_tasks_are_not():
    assert iqm(a=[0, 0, 0], b=[100, 100, 100]) == pytest.approx((50, 50, 50))
    # Five or six of the draws are 0 with probability 7/64, and the mean of the middle is then 0.
    assert iqm(a=[0, 100], b=[0, 100], c=[0, 100]) == pytest.approx((50, 0, 100))


def test_the_interval_is_that_of_every_possible_resample():
    tasks = {"a": [1.0, 20, 45], "b": [10.0, 33, 90]}
    draws = itertools.product(*(itertools.product(each, repeat=3) for each in tasks.values()))
    every = [stats.trim_mean(np.repeat(draw, 2), 0.25) for draw in draws]
    _, low, high = iqm(**tasks)
    assert np.quantile(every, 0.015) <= low <= np.quantile(every, 0.035)
    assert np.quantile(every, 0.965) <= high <= np.quantile(every, 0.985)


def test_each_setting_of_a_sweep_gets_the_interval_of_scipys_bootstrap():
    scores = np.random.default_rng(1).normal(size=(2, 2, 4))
    sweep = pd.concat(runs(a=a, b=b).assign(setting=number) for number, (a, b) in enumerate(scores))
    found = interquartile_means(sweep, "score", "task", "setting")
    for number, samples in enumerate(np.sort(scores)):
        expected = stats.bootstrap(
            samples,
            lambda a, b, axis: np.sort(np.hstack([a, b]))[..., 2:6].mean(axis),
            n_resamples=5000,
            batch=250,
            method="percentile",
            rng=0,
        )
        assert found[number][1:] == pytest.approx(expected.confidence_interval)


def test_with_three_seeds_the_interval_is_as_rough_as_the_docs_say(monkeypatch):
    monkeypatch.setattr("offpath_bench.matrix.results.statistics.RESAMPLES", 250)
    draws = np.random.default_rng(0).normal(size=(300, 3, 3))
    intervals = [iqm(a=a, b=b, c=c) for a, b, c in draws]
    assert 0.75 < np.mean([low < 0 < high for _, low, high in intervals]) < 0.9


def test_a_lone_seed_gives_no_interval_and_the_rows_order_plays_no_part():
    value, low, high = iqm(a=[1, 3], b=[2])
    assert value == 2 and math.isnan(low) and math.isnan(high)
    assert iqm(a=[1, 8, 3, 7, 2], b=[2, 9, 4]) == iqm(b=[4, 2, 9], a=[8, 7, 3, 2, 1])


def test_the_probability_of_improvement_pairs_runs_within_a_task():
    # In a: of six pairs, three are won and one is tied. In b: all are won, though by less than a's scores.
    ours, theirs = {"a": [10, 20, 40], "b": [2, 3]}, {"b": [0, 1], "a": [15, 20]}
    value, low, high = beats(ours, theirs)
    assert value == pytest.approx((3.5 / 6 + 1) / 2) and 0.5 <= low < value < high <= 1
    assert beats(theirs, ours).value == pytest.approx(1 - value)
    assert beats({"a": [5, 5]}, {"a": [5, 5]}) == (0.5, 0.5, 0.5)
    with pytest.raises(ValueError, match="every task"):
        beats(ours, {"a": [1, 2], "c": [1, 2]})
