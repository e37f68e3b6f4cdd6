"""The page's grid of scores."""

import pytest

from offpath_bench.matrix.results.leaderboard import leaderboard
from offpath_bench.matrix.results.merge import merge
from offpath_bench.report.entrants import entries
from offpath_bench.report.grid import grids
from tests.bench.report.made_up import results_folder
from tests.bench.support import SMALL, grid, planned


def only_grid(folder, runs, outcome):
    results = merge([results_folder(folder, runs, outcome)])
    (found,) = grids(entries(results), leaderboard(results.runs))
    return found


@pytest.mark.parametrize(
    ("returns", "leaders", "clear"),
    [
        ({"pcl": [19, 19.1, 19.2], "a2c": [10, 11, 12], "dqn": [1, 2, 3]}, ["pcl"], ["pcl"]),
        # The last in the ranking has the interval that reaches furthest.
        ({"pcl": [19, 19.1, 19.2], "a2c": [10, 11, 12], "dqn": [0, 1, 18]}, ["pcl"], []),
        ({"pcl": [19], "a2c": [1]}, ["pcl"], []),
        ({"a2c": [20, 20], "pcl": [20, 20]}, ["a2c", "pcl"], []),
        ({"pcl": [19, 19.1]}, [], []),
    ],
)
def test_a_lead_is_clear_only_above_every_other_interval(tmp_path, returns, leaders, clear):
    runs = planned(grid(" ".join(returns), "SyntheticTree", "online"), seeds=range(len(returns["pcl"])))
    found = only_grid(tmp_path, runs, lambda run: returns[run.cell.algorithm][run.seed])
    (row,) = found.rows
    assert found.algorithms == list(returns)
    assert sorted(name for name, mark in row.marks.items() if mark.leads) == leaders
    assert [name for name, mark in row.marks.items() if mark.is_clear] == clear


def test_a_sweep_shows_its_best_setting_and_a_task_without_an_expert_its_return(tmp_path):
    runs = planned(grid("pcl", "SyntheticTree CartPole-v1", "online", SMALL | {"temperature": [0.1, 0.5]}))
    found = only_grid(tmp_path, runs, lambda run: 10 * run.cell.options["temperature"])
    shown = [(row.title, row.is_scored, row.marks["pcl"].mean) for row in found.rows]
    assert shown == [("SyntheticTree, online", True, 25), ("CartPole-v1, online", False, 5)]


def test_a_cell_with_a_diverged_run_is_marked(tmp_path):
    runs = planned(grid("pcl a2c", "SyntheticTree", "online"), seeds=[0, 1])
    diverged = {"status": "diverged", "final_return": 1}
    found = only_grid(tmp_path, runs, lambda run: diverged if run is runs[0] else 2)
    marked = [name for name, mark in found.rows[0].marks.items() if mark.has_diverged]
    assert marked == [runs[0].cell.algorithm]
