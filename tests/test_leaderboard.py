"""The published results, and the rules that turn them into verdicts."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from offpath_bench.matrix.file import load_matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.matrix.results.collect import plan_table
from offpath_bench.matrix.results.folder import write_results
from offpath_bench.matrix.results.merge import merge
from offpath_bench.matrix.results.statistics import Interval
from offpath_leaderboard import checks
from offpath_leaderboard.__main__ import refreshed_pages
from offpath_leaderboard.checks import FAILS, HOLDS, PENDING, TIED, UNDECIDED, Check
from tests.bench.report.made_up import results_folder
from tests.bench.support import grid, planned

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "leaderboard"
PAGE = (PUBLISHED / "README.md").read_text("utf-8")


def test_the_leaderboard_is_what_the_runs_give(tmp_path):
    write_results(merge([PUBLISHED / "runs.csv"]), tmp_path)
    assert (tmp_path / "leaderboard.csv").read_text() == (PUBLISHED / "leaderboard.csv").read_text()
    assert sum(path.stat().st_size for path in PUBLISHED.rglob("*")) < 10e6


def test_the_runs_are_those_of_todays_matrix_and_share_their_data():
    results, plan = merge([PUBLISHED]), plan_table(plan_runs(load_matrix("cpu")))
    pd.testing.assert_frame_equal(results.wanted.query("matrix == 'cpu'").reset_index(drop=True), plan)
    assert (results.scored.groupby("dataset")["data_sha256"].nunique() == 1).all()
    assert set(results.curves["run_id"]) == set(results.scored["run_id"])


def test_the_readmes_show_the_published_figures_and_name_every_column():
    for page, text in refreshed_pages(ROOT).items():
        assert page.read_text("utf-8") == text
    columns = [name for table in ("runs", "leaderboard") for name in pd.read_csv(PUBLISHED / f"{table}.csv")]
    assert [name for name in columns if f"`{name}`" not in PAGE.partition("## Columns")[2]] == []


def test_the_pandas_lines_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names)
    assert len(names["curves"]) == len(pd.read_csv(PUBLISHED / "curves.csv"))


def test_a_difference_has_welchs_interval_and_cells_are_averaged():
    ours, theirs = np.array([3.0, 5, 10]), np.array([1.0, 2, 2.5, 4, 0])
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert checks.difference([ours], [theirs]) == pytest.approx((4.1, *expected))
    # The second cell is certain, so it halves the first one's interval and shifts it.
    alone = stats.ttest_1samp(ours, 0).confidence_interval()
    assert checks.difference([ours, np.full(3, 8.0)]) == pytest.approx((7, *(each / 2 + 4 for each in alone)))


@pytest.mark.parametrize(
    ("rule", "low", "high", "rival", "verdict"),
    [
        (checks.above, 2, 9, 50, HOLDS),
        (checks.above, 0.1, 0.2, 0, UNDECIDED),
        (checks.above, -9, -2, 50, FAILS),
        (checks.below, -9, -2, 50, HOLDS),
        (checks.below, -9, 2, 50, UNDECIDED),
        (checks.matches, -4, -3, 50, HOLDS),
        (checks.matches, -6, 9, 50, UNDECIDED),
        (checks.matches, -7, -6, 50, FAILS),
        (checks.matches, -0.1, 0.1, 0.5, UNDECIDED),
        (checks.near, -20, 20, 0, HOLDS),
        (checks.near, 20, 30, 0, UNDECIDED),
        (checks.near, -40, -30, 0, FAILS),
    ],
)
def test_a_verdict_needs_the_whole_interval(rule, low, high, rival, verdict):
    assert rule(Interval((low + high) / 2, low, high), rival) == verdict


def test_a_claim_is_as_weak_as_its_weakest_check():
    cases = [HOLDS, HOLDS], [HOLDS, TIED], [TIED, UNDECIDED], [UNDECIDED, FAILS, HOLDS], [FAILS, PENDING]
    assert list(map(checks.overall, cases)) == [HOLDS, TIED, UNDECIDED, FAILS, PENDING]


@pytest.mark.parametrize(
    ("measure", "figures", "verdict"),
    [
        ("score", [-1, 0, 1], TIED),
        ("area", [-1, 0, 1], TIED),
        ("score", [1.6, 2.6, 3.6], UNDECIDED),
        ("score", [-3.6, -2.6, -1.6], UNDECIDED),
        ("score", [2.9, 3, 3.1], HOLDS),
        ("score", [-3.1, -3, -2.9], FAILS),
        ("excess", [-1, 0, 1], UNDECIDED),
    ],
)
def test_an_undecided_interval_within_five_points_of_score_is_a_tie(measure, figures, verdict):
    runs = pd.DataFrame({measure: figures, "contest": 0, "status": "ok"})
    assert Check("", "contest == 0", "contest == 0", checks.above, None, measure).judge(runs)[0] == verdict


def test_checks_measure_runs_and_wait_for_all_of_them(tmp_path):
    def outcome(run):
        estimate = {"pcl": 8.0, "dqn": float("inf")}.get(run.cell.algorithm)
        fields = {"final_return": 16.0, "value_estimate": estimate, "true_value": 6.0}
        return fields if estimate or run.seed else None

    wanted = planned(grid("pcl dqn a2c", "SyntheticTree", "online"), seeds=[0, 1])
    runs = checks.measured(merge([results_folder(tmp_path, wanted, outcome)]))

    def judged(algorithm, measure):
        return Check(
            "", "regime == 'online'", f"algorithm == {algorithm!r}", checks.above, None, measure
        ).judge(runs)

    # The curve's returns are 8 and 16, of a best 20.
    assert judged("pcl", "area") == (HOLDS, (60, 60, 60))
    assert judged("pcl", "excess")[1].value == 25 and judged("dqn", "excess")[1].value == 100
    assert judged("a2c", "score") == (PENDING, None)


def test_areas_cover_only_what_both_regimes_ran(tmp_path):
    results = merge(
        [results_folder(tmp_path, planned(grid("pcl", "Copy", "online online_demos")), lambda _: 16)]
    )
    shorter = results.runs.query("regime == 'online_demos'")["run_id"].item()
    is_shorter = results.curves["run_id"] == shorter
    curves = results.curves[~is_shorter | (results.curves["updates"] == 10)]
    halfway = results.curves[is_shorter]["score"].min()
    assert checks.measured(replace(results, curves=curves))["area"].tolist() == pytest.approx([halfway] * 2)
