"""A selection's page, from outcomes that are made by hand, so that nothing trains."""

import html
import re
from dataclasses import replace
from functools import cache
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from offpath_bench.data.logs.loaded import read_for
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.translation import as_frame, read_answers
from offpath_bench.evaluation.judgement import Finding, Judgement
from offpath_bench.evaluation.resampling import Interval
from offpath_bench.evaluation.settings import CONFOUNDING, Judging
from offpath_bench.evaluation.verdict import decide
from offpath_bench.selection.outcome import Outcome
from offpath_bench.selection.page.bands import Bands
from offpath_bench.selection.page.differences import AmountDifference, ChoiceDifference
from offpath_bench.selection.page.write import write_page
from offpath_bench.selection.plan import Plan
from offpath_bench.selection.screening import Screened
from offpath_bench.support.ownership import is_page
from offpath_bench.support.wording import number, percent

HOSTILE = '<img src="x"> $\\oops{$ & {{ 1 }} 病棟'
FQE = Finding("fqe", Interval(12, 11, 13), Interval(2, 1, 3), None, True)
UNKNOWN = Interval(nan, nan, nan)


def episodes(**columns):
    """100 of 10 steps, all alike, so that the verdict's 30 are known whatever the split."""
    one = {"ward": ["icu", "day"] * 5, "reward": 1.0, "terminated": [False] * 9 + [True], **columns}
    frame = pd.concat([pd.DataFrame(one)] * 100, ignore_index=True)
    return frame.assign(episode=frame.index // 10, noise=np.random.default_rng(0).normal(size=len(frame)))


def outcome_of(frame, rule, actions, observations=("ward", "noise"), findings=(FQE,), **roles):
    columns = {"observation": list(observations), "action": actions, **roles}
    read = read_for(frame, Reading(columns=columns, missing="indicate"))
    plan, logs = Plan.of(read, Judging(gamma=0.9), 30), read.logs

    def act(request, images, seed):
        rows, masks = request["observation"], request.get("action_mask")
        return read_answers(rule(as_frame(rows, masks, logs)), masks, logs, len(rows))

    judgement = Judgement(
        gamma=0.9,
        horizon=10,
        episodes=30,
        units=30,
        logger_value=10,
        untried_actions=0,
        is_discrete=bool(logs.spaces.actions.choices),
        findings=list(findings),
    )
    screened = [None, *[Screened(2.5, 0.5, 0.7, 0.0, True)] * (len(plan.candidates) - 1)]
    best = SimpleNamespace(actions=act, recipe=read.recipe)
    return Outcome(plan, screened, 1, best, judgement, decide(judgement, "held_out"))


@cache
def doses():
    """In the icu, the logger gives low in 3 steps of 5 and the policy never. Elsewhere they agree."""
    frame = episodes(dose=["high", "low", "low", "low", "low", "low", "low", "low", "high", "low"])
    return outcome_of(frame, lambda rows: np.where(rows["ward"] == "icu", "high", "low"), ["dose"])


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    @cache
    def written(outcome):
        write_page(outcome, path := tmp_path_factory.mktemp("page") / "report.html")
        return path

    return written


@pytest.fixture(scope="module")
def text_of(written):
    def text_of(outcome):
        body = written(outcome).read_text(encoding="utf-8").partition("<body>")[2]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", re.sub("</?(strong|em)>", "", body))).split())

    return text_of


def test_the_page_is_known_as_ours(written):
    assert is_page(written(doses()))


def test_the_page_refers_to_no_other_file(written):
    page = written(doses()).read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src=|href=|url\(|@import )"?(.{5})', page)) == {"data:"}


def test_the_verdict_comes_first(text_of):
    outcome = doses()
    assert f"run? Verdict: better {outcome.advice} {outcome.verdict.sentence}" in text_of(outcome)


@pytest.mark.parametrize(
    "expected",
    [
        CONFOUNDING,
        "its first 10 steps",
        "a reward in step 10 counts for 39% of one in the first",
        "fitted Q evaluation +2 +1 to +3 12",
        "in 30% of the steps",
        "high low all high 60 0 60 low 90 150 240 all 150 150 300",
        "ward = icu: 150 steps; the logger most often gives low (60%), the policy high (100%); "
        "they differ in 60%",
        "step of the episode from 3 to 4: 60 steps",
        "chosen +2.5 +2 0%",
        "bc diverged – – –",
        "trained the candidates 50 500 chose among them 20 200 judged the chosen one 30 300",
        "likely a time limit",
    ],
)
def test_the_page_of_a_known_difference_says(text_of, expected):
    assert expected in text_of(doses())


def test_a_column_without_bearing_is_left_out(text_of):
    assert "noise" not in text_of(doses())


@cache
def amounts():
    """In the icu, the policy gives 300 more of the first action."""
    frame = episodes(ml=[100.0, 400.0] * 5, **{HOSTILE: [0.25, 0.75] * 5})

    def rule(rows):
        return pd.DataFrame({"ml": 400.0, HOSTILE: np.where(rows["ward"] == "icu", 0.25, 0.75)})

    return outcome_of(frame, rule, ["ml", HOSTILE])


@pytest.mark.parametrize(
    "expected",
    [
        "ml 250 400 +150 150",
        f"{HOSTILE} 0.5 0.5 +0 0",
        "ward = icu: 150 steps; the logger's ml averages 100, the policy's 400 (distance 300)",
    ],
)
def test_amounts_are_in_the_users_units(text_of, expected):
    assert expected in text_of(amounts())


@cache
def hostile():
    frame = episodes(**{HOSTILE: [HOSTILE, "b"] * 5, f"{HOSTILE}!": [HOSTILE, "b"] * 5})
    outcome = outcome_of(frame, lambda rows: ["b"] * len(rows), [f"{HOSTILE}!"], [HOSTILE])
    return replace(outcome, plan=replace(outcome.plan, logs=replace(outcome.plan.logs, warnings=[HOSTILE])))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [hostile, amounts])
def test_a_users_text_is_no_markup(written, make):
    assert '<img src="x"' not in written(make()).read_text(encoding="utf-8")


def test_a_users_text_is_shown_as_it_is(text_of):
    assert f"{HOSTILE} = {HOSTILE}: 150 steps; the logger most often gives {HOSTILE}" in text_of(hostile())


def test_the_policy_is_asked_with_the_masks(text_of):
    frame = episodes(dose=[0, 1] * 5, can_0=[True] * 9 + [False], can_1=True)
    outcome = outcome_of(frame, lambda rows: np.where(rows["can_0"], 0, 1), ["dose"], action_mask="can_*")
    assert "in 40% of the steps. In 30 steps, only one action was allowed" in text_of(outcome)


def test_each_of_several_action_columns_has_its_share(text_of):
    frame = episodes(drug=["a", "b"] * 5, route=["oral"] * 8 + ["iv"] * 2)
    outcome = outcome_of(
        frame, lambda rows: pd.DataFrame({"drug": "a", "route": ["oral"] * len(rows)}), ["drug", "route"]
    )
    assert "It changes drug in 50%, route in 20%." in text_of(outcome)


def test_a_copy_of_the_logger_differs_nowhere(text_of):
    outcome = outcome_of(episodes(dose=["icu", "day"] * 5), lambda rows: rows["ward"].to_numpy(), ["dose"])
    assert "does not clearly vary" in text_of(outcome)


@cache
def crowded():
    """20 choices and 20 wards, where the policy always takes the first choice."""
    names = [f"n{each % 20:02}" for each in range(1000)]
    frame = episodes().assign(ward=names, dose=names)
    return outcome_of(frame, lambda rows: ["n00"] * len(rows), ["dose"])


@pytest.mark.parametrize("expected", ["Only the 8 commonest actions", "12 others", "Not shown: 12 more"])
def test_what_is_left_out_is_said(text_of, expected):
    assert expected in text_of(crowded())


@cache
def without_figures():
    endless = Interval(2, -inf, inf)
    findings = [
        Finding("fqe", endless, endless, None, True),
        Finding("importance_sampling", UNKNOWN, UNKNOWN, 0, False),
    ]
    return replace(doses(), judgement=replace(doses().judgement, findings=findings))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "expected", ["+2 -∞ to +∞", "importance sampling (unreliable) – – – 0", "no episode follows"]
)
def test_missing_figures_are_shown_as_such(text_of, expected):
    assert expected in text_of(without_figures())


def test_the_commonest_changes_come_first():
    labels = pd.DataFrame({"dose": ["a", "b", "c"]})
    difference = ChoiceDifference(np.array([0, 2, 2, 1, 1, 1]), np.array([1, 0, 0, 1, 1, 1]), labels)
    assert difference.swaps() == [("c", "a", 2), ("a", "b", 1)]


def test_of_many_action_columns_those_that_change_most_are_kept():
    logged = np.random.default_rng(0).normal(size=(50, 14)) * [1000, 1000, *[1] * 12]
    difference = AmountDifference(logged, logged + 5, list("abcdefghijklmn"))
    assert "".join(each.name for each in difference.amounts()) == "cdefghijklmn"


@pytest.mark.parametrize(
    ("values", "is_category", "expected"),
    [
        (range(10), False, ["from 0 to 1", "from 2 to 3", "from 4 to 5", "from 6 to 7", "from 8 to 9"]),
        ([0.5, nan, 2], False, ["= 0.5", "= 2", "is missing"]),
        ([nan, nan], False, ["is missing"]),
        ([0] * 90 + [*range(1, 11)], False, ["= 0", "from 1 to 10"]),
        ([*range(10)] + [99] * 90, False, ["from 0 to 9", "= 99"]),
        ([7] * 10 + [1, 2, 3, nan], True, ["= 7", "is one of 3 rare values", "is missing"]),
    ],
)
def test_a_column_is_cut_into_bands(values, is_category, expected):
    bands = Bands.of("x", np.array(values), is_category)
    assert [bands.name(each) for each in range(bands.codes.max() + 1)] == [f"x {each}" for each in expected]


def test_rounding_hides_no_exception():
    assert [percent(each) for each in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]


def test_a_large_number_has_no_exponent():
    assert [number(each) for each in (9999.7, 123456.7)] == ["10,000", "123,457"]
