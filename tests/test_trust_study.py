"""The figures of the study behind docs/estimates.md."""

from pathlib import Path

import pandas as pd
import pytest

from offpath_trust.sections import Results, refreshed, share
from offpath_trust.study import TABULAR

ROOT = Path(__file__).parents[1]
TABLES = ROOT / "benchmarks" / "studies" / "trust"


def test_the_page_shows_the_committed_results():
    page = (ROOT / "docs" / "estimates.md").read_text("utf-8")
    assert refreshed(page, TABLES) == page


def test_no_log_is_left_out_and_none_is_from_the_tuning():
    names = Results(TABLES).choices.query("source == 'tabular'").index
    assert sorted(names) == [f"tabular-{number:03}" for number in range(TABULAR)]


def test_at_least_sixty_slightly_worse_rules_are_judged():
    verdicts = pd.read_csv(TABLES / "verdicts.csv")
    assert (verdicts["policy"] != "chosen").sum() >= 60


def test_a_share_has_its_exact_binomial_interval():
    assert share(pd.Series([False] * 60)) == "0%, 0 of 60 (0 to 6)"


@pytest.fixture
def made_up(tmp_path):
    verdicts = pd.DataFrame(
        [
            ("a", "better", 1.0, 3.0, 2.0, 4.0),
            ("b", "undecided", -1.0, 1.0, 2.0, 4.0),
            ("c", "better", 0.1, 0.3, -0.5, 4.0),
            ("d", "unsupported", 5.0, 6.0, 0.5, 4.0),
        ],
        columns=["case", "verdict", "gain_low", "gain_high", "true_gain", "optimal_gain"],
    )
    verdicts.assign(policy="chosen", source="tabular", return_std=1.0).to_csv(tmp_path / "verdicts.csv")
    candidates = [
        ("threshold=0.3", False, 0.0, 1.0),
        ("x", True, 1.0, 2.0),
        ("y", False, 9.0, -3.0),
        ("z", False, 0.5, 4.0),
    ]
    table = pd.DataFrame(candidates, columns=["setting", "chosen", "gain", "true_gain"])
    table.assign(case="a").to_csv(tmp_path / "candidates.csv")
    return tmp_path


@pytest.mark.parametrize(
    ("figure", "count"), [("holds the", "1 of 3"), ("truly worse", "1 of 1"), ("a fifth", "1 of 2")]
)
def test_each_figure_counts_its_own_verdicts(made_up, figure, count):
    lines = refreshed("<!-- begin verdicts -->\n<!-- end -->", made_up).splitlines()
    assert count in next(each for each in lines if figure in each)


def test_each_way_of_choosing_gets_its_own_candidate(made_up):
    assert Results(made_up).choices.loc["a", ["best", "select", "random", "fqe", "bcq"]].tolist() == [
        4,
        2,
        1,
        -3,
        1,
    ]
