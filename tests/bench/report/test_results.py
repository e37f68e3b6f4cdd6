from dataclasses import replace

import pandas as pd
import pytest

from offpath_bench.runs.folder import Result, RunFolder
from tests.bench.support import grid, planned, published


def board_of(tmp_path, runs, outcomes):
    for run, (status, value) in zip([run for run in runs if not run.skip_reason], outcomes, strict=True):
        RunFolder.of(run, tmp_path).finish(Result(status=status, final_return=value))
    return pd.read_csv(published(runs, tmp_path) / "leaderboard.csv")


def test_diverged_runs_count_failed_ones_do_not_and_skips_have_no_row(tmp_path):
    runs = planned(grid("pcl unified_pcl bcq", "Copy", "online"), seeds=[0, 1, 2])
    outcomes = [("ok", 10.0), ("diverged", 0.0), ("ok", 20.0), ("ok", 31.0), ("failed", None), ("ok", 31.0)]
    board = board_of(tmp_path, runs, outcomes)
    columns = ["algorithm", "rank", "seeds", "diverged", "failed", "return_mean", "return_std", "score"]
    assert board[columns].values.tolist() == [
        ["unified_pcl", 1, 2, 0, 1, 31.0, 0.0, 100.0],
        ["pcl", 2, 3, 1, 0, 10.0, 10.0, pytest.approx(32.8)],
    ]


def test_a_cells_interval_is_students_and_one_seed_has_none(tmp_path):
    runs = planned(
        grid("pcl", "SyntheticTree", "online"), grid("a2c", "Copy", "online", seeds=[0]), seeds=[0, 1, 2]
    )
    lone, three = board_of(tmp_path, runs, [("ok", each) for each in (10.0, 12.0, 14.0, 5.0)]).itertuples()
    # The deviation is 2, and the tables give t = 4.303 for two degrees of freedom. A score is five returns.
    half = 4.303 * 2 / 3**0.5
    assert (three.return_low, three.return_high) == pytest.approx((12 - half, 12 + half), abs=2e-3)
    assert (three.score_low, three.score_high) == pytest.approx((60 - 5 * half, 60 + 5 * half), abs=1e-2)
    assert pd.isna([lone.return_std, lone.return_low, lone.score_high]).all()


def test_small_returns_keep_their_digits_and_their_ranks(tmp_path):
    board = board_of(tmp_path, planned(grid("pcl a2c", "Copy", "online")), [("ok", 1e-4 / 3), ("ok", 4e-4)])
    assert board[["rank", "return_mean"]].values.tolist() == [[1, 4e-4], [2, 3.333333e-5]]


def test_two_revisions_of_an_algorithm_are_never_averaged(tmp_path):
    (run,) = planned(grid("pcl", "Copy", "online"))
    runs = [run, replace(run, cell=replace(run.cell, revision=0))]
    assert board_of(tmp_path, runs, [("ok", 1.0), ("ok", 2.0)])["return_mean"].tolist() == [2.0, 1.0]


def test_runs_that_differ_in_more_than_their_seed_are_never_averaged(tmp_path):
    changes = [
        {},
        {"updates": 30},
        {"options": {"hidden": [4]}},
        {"evaluation_episodes": 4},
        {"dataset_steps": 9},
    ]
    runs = planned(*(grid("bc", "Pendulum-v1", "random", **each) for each in changes))
    board = board_of(tmp_path, runs, [("ok", float(value)) for value in range(5)]).sort_values("return_mean")
    assert board["seeds"].tolist() == [1] * 5 and board["score"].isna().all()
    # The last one has other data, and so a ranking of its own.
    assert board["rank"].tolist() == [4, 3, 2, 1, 1]


def test_a_name_that_looks_like_a_formula_stays_text_and_numbers_stay_numbers(tmp_path):
    board = board_of(
        tmp_path, planned(grid("bc", "Pendulum-v1", "random"), name='=SUM(1,"2")'), [("ok", -5.0)]
    )
    assert board[["matrix", "return_mean", "format_version"]].values.tolist() == [['\'=SUM(1,"2")', -5.0, 1]]
