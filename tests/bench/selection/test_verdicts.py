"""The verdict's rules, and which episodes count as seen."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from offpath_bench.evaluation.judgement import MIN_EFFECTIVE_SIZE, Finding, Judgement
from offpath_bench.evaluation.resampling import Interval
from offpath_bench.evaluation.seen import episodes_seen, with_seen
from offpath_bench.evaluation.verdict import decide
from tests.bench.logs.samples import read
from tests.bench.selection.toys import WARDS, wards


def finding(gain, half=1.0, size=None):
    interval = Interval(gain, gain - half, gain + half)
    return Finding(
        "fqe" if size is None else "doubly_robust",
        interval,
        interval,
        size,
        size is None or size >= MIN_EFFECTIVE_SIZE,
    )


def judgement(*findings, **changes):
    counts = {"horizon": 5, "episodes": 100, "units": 100}
    usual = Judgement(
        gamma=1, **counts, logger_value=10, untried_actions=0, is_discrete=True, findings=findings
    )
    return replace(usual, **changes)


@pytest.mark.parametrize(
    ("found", "word", "phrase"),
    [
        (judgement(finding(2)), "better", "by +2 an episode on the logger's 10 (95% interval +1 to +3)"),
        (judgement(finding(-2)), "worse", "is worse than the logger"),
        (judgement(finding(0.5)), "undecided", "about 820 episodes would show"),
        (judgement(finding(0.5), units=50), "undecided", "about 410 groups would show"),
        (judgement(finding(0, 0)), "undecided", "over 100 times as many episodes"),
        (judgement(finding(np.nan)), "unsupported", "no finite estimate"),
        (judgement(finding(2), units=9), "undecided", "at least 10 groups"),
        (judgement(finding(2), untried_actions=0.3), "unsupported", "in 30% of the states"),
        (judgement(finding(2), finding(-2, size=50)), "unsupported", "+2 by fqe, -2 by doubly_robust"),
        (judgement(finding(2), finding(-2, size=5)), "better", "a trial"),
        (judgement(finding(2), finding(5, size=50)), "better", "a trial"),
    ],
)
def test_the_verdict_and_what_would_settle_it(found, word, phrase):
    verdict = decide(found, "new")
    assert verdict.word == word
    assert phrase in verdict.sentence


def test_a_verdict_on_the_training_episodes_says_so():
    assert "that it was trained on" in decide(judgement(finding(2)), "training").sentence


def coin_flips(episodes, seed):
    """Only four different episodes exist."""
    state, action = np.random.default_rng(seed).integers(2, size=(2, episodes))
    return pd.DataFrame({"obs": state, "action": action, "reward": 1.0, "terminated": True})


def test_new_episodes_that_equal_old_ones_by_chance_are_not_seen():
    old, new = (read(coin_flips(500, seed), discrete_actions=2).steps for seed in (0, 1))
    assert not episodes_seen(with_seen({}, old), new)[0].any()


def test_a_log_that_has_grown_is_seen_as_far_as_it_was_used():
    used, grown = np.arange(500) % 3 > 0, pd.concat([coin_flips(500, 0), coin_flips(200, 1)])
    seen = with_seen({}, read(grown[:500], discrete_actions=2).steps, used)
    assert episodes_seen(seen, read(grown, discrete_actions=2).steps)[1].tolist() == [*used, *[False] * 200]


def partly_repeating(episodes, seed):
    state = np.random.default_rng(seed).zipf(1.3, episodes).clip(max=10**6)
    return read(
        {"obs": state, "action": state % 2, "reward": state, "terminated": state > 0}, discrete_actions=2
    ).steps


def test_a_sorted_or_filtered_log_is_seen_though_some_episodes_repeat():
    steps = partly_repeating(2000, 0)
    some = steps.of_episodes(np.random.default_rng(0).permutation(2000)[:700])
    assert episodes_seen(with_seen({}, steps), some)[1].all()


def test_a_new_log_of_that_kind_is_not():
    assert not episodes_seen(with_seen({}, partly_repeating(2000, 0)), partly_repeating(2000, 1))[0].any()


def test_distinct_episodes_are_known_in_any_order():
    steps, order = read(wards(50), **WARDS).steps, np.random.default_rng(0).permutation(50)
    seen = with_seen({}, steps.of_episodes(np.arange(20)))
    assert (episodes_seen(seen, steps.of_episodes(order))[1] == (order < 20)).all()


def test_training_on_episodes_that_were_held_out_makes_them_seen():
    steps = read(wards(50), **WARDS).steps
    seen = with_seen(with_seen({}, steps, np.arange(50) < 20), steps.of_episodes(np.arange(40, 50)))
    assert np.flatnonzero(~episodes_seen(seen, steps)[1]).tolist() == list(range(20, 40))
