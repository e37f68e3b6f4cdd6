import pandas as pd
import pytest

from offpath_bench import results
from offpath_bench.run_folder import Result, RunFolder
from tests.bench.support import grid, planned


def board_of(tmp_path, runs, outcomes):
    for run, (status, value) in zip([run for run in runs if not run.skip_reason], outcomes, strict=True):
        RunFolder.of(run, tmp_path).finish(Result(status=status, final_return=value))
    results.write_csv(results.leaderboard(results.runs_table(runs, tmp_path)), tmp_path / "board.csv")
    return pd.read_csv(tmp_path / "board.csv")


def test_diverged_runs_count_failed_ones_do_not_and_skips_have_no_row(tmp_path):
    runs = planned(grid("pcl unified_pcl bcq", "Copy", "online"), seeds=[0, 1, 2])
    outcomes = [("ok", 10.0), ("diverged", 0.0), ("ok", 20.0), ("ok", 31.0), ("failed", None), ("ok", 31.0)]
    board = board_of(tmp_path, runs, outcomes)
    columns = ["algorithm", "rank", "seeds", "diverged", "failed", "return_mean", "return_std", "score"]
    assert board[columns].values.tolist() == [
        ["unified_pcl", 1, 2, 0, 1, 31.0, 0.0, 100.0],
        ["pcl", 2, 3, 1, 0, 10.0, 10.0, pytest.approx(32.8)],
    ]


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
