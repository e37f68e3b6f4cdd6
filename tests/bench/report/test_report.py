"""What a report compares, what it says is missing, and its files."""

import re
import shutil

import matplotlib
import pandas as pd
import pytest

from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.cli import display
from offpath_bench.matrix.results.merge import merge
from offpath_bench.report.aggregates import aggregates
from offpath_bench.report.coverage import caveats, missing_runs
from offpath_bench.report.curves import over_seeds
from offpath_bench.report.entrants import entries
from offpath_bench.report.style import look
from offpath_bench.report.write import write_report
from tests.bench.report.made_up import results_folder
from tests.bench.support import AIM, SMALL, grid, planned, write_matrix

FAILED = {"status": "failed", "final_return": None}


def compared(out, runs, outcome):
    return aggregates(entries(merge([results_folder(out, runs, outcome)])))


def test_an_aggregate_covers_only_the_cells_that_all_of_its_algorithms_have(tmp_path):
    runs = planned(grid("pcl a2c dqn", "SyntheticTree Copy", "online"), seeds=[0, 1])
    returns = {("pcl", "SyntheticTree"): 10, ("a2c", "SyntheticTree"): 5, ("a2c", "Copy"): 31}
    means, pairs = compared(tmp_path, runs, lambda run: returns.get((run.cell.algorithm, run.cell.task)))
    assert means[["entrant", "tasks", "cells", "runs", "iqm"]].values.tolist() == [
        ["pcl", "SyntheticTree", 1, 2, 50],
        ["a2c", "SyntheticTree", 1, 2, 25],
    ]
    assert pairs[["entrant", "rival", "probability"]].values.tolist() == [
        ["a2c", "pcl", 0],
        ["pcl", "a2c", 1],
    ]


def test_each_field_of_algorithms_is_compared_over_all_its_regimes_and_in_each(tmp_path):
    grids = grid("bc bcq", "Hopper-v5", "imitation imperfect"), grid("iql", "Hopper-v5", "imperfect")
    means, _ = compared(tmp_path, planned(*grids), lambda run: 1)
    assert means.groupby("comparison").agg({"regimes": "first", "entrant": " ".join}).values.tolist() == [
        ["imperfect", "bc bcq iql"],
        ["imitation, imperfect", "bc bcq"],
        ["imitation", "bc bcq"],
    ]


def test_the_settings_of_a_sweep_compete_apart_and_a_task_without_a_score_has_only_pairs(tmp_path):
    runs = planned(grid("bc", "Pendulum-v1 CartPole-v1", "random", SMALL | {"learning_rate": [1e-3, 0.5]}))
    means, pairs = compared(tmp_path, runs, lambda run: run.cell.options["learning_rate"])
    assert means.empty
    assert pairs[["entrant", "cells", "probability"]].values.tolist() == [
        ["bc", 2, 0],
        ["bc learning_rate=0.5", 2, 1],
    ]


def test_what_is_missing_is_named_and_a_skip_is_not_missing(tmp_path):
    runs = planned(grid("pcl a2c bcq", "Copy", "online"), seeds=[0, 1, 2])
    outcomes = {("pcl", 0): 1, ("pcl", 1): FAILED}
    results = merge(
        [results_folder(tmp_path, runs, lambda run: outcomes.get((run.cell.algorithm, run.seed)))]
    )
    assert missing_runs(results)[["algorithm", "status", "seeds"]].values.tolist() == [
        ["a2c", "not run", "0 1 2"],
        ["pcl", "failed", "1"],
        ["pcl", "not run", "2"],
    ]
    assert caveats(results) == ["test is incomplete: 5 of 6 runs are missing (1 failed, 4 not run)."]
    _, no_plan, no_curves = caveats(merge([shutil.copy(tmp_path / "runs.csv", tmp_path / "alone.csv")]))
    assert "without its plan.csv" in no_plan and "1 run(s) came without a learning curve" in no_curves


def test_copies_of_a_dataset_that_differ_are_pointed_out(tmp_path):
    runs = planned(grid("bc", "Pendulum-v1", "random"), seeds=[0, 1])
    out = results_folder(tmp_path, runs, lambda run: {"final_return": 1.0, "data_sha256": "ab"[run.seed]})
    (note,) = caveats(merge([out]))
    assert runs[0].cell.dataset.name in note and "2 copies" in note


def test_a_run_that_ended_early_keeps_its_last_figure_as_it_does_in_the_table():
    points = [("a", 10, 1), ("a", 20, 2), ("a", 30, 3), ("b", 10, 5), ("b", 14, 7)]
    figures = over_seeds(pd.DataFrame(points, columns=["run_id", "updates", "return_mean"]), "return_mean")
    assert figures.reset_index().values.tolist() == [[10, 1, 5], [20, 2, 7], [30, 3, 7]]


def test_of_a_long_leaderboard_each_algorithms_best_settings_are_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(display, "MAX_CELLS_SHOWN", 3)
    runs = planned(grid("bc", "Pendulum-v1", "random", {"learning_rate": [0.1, 0.2, 0.3, 0.4]}))
    out = results_folder(tmp_path, runs, lambda run: run.cell.options["learning_rate"])
    display.show_leaderboard(pd.read_csv(out / "leaderboard.csv"), out)
    assert re.findall("learning_rate=([0-9.]+)", capsys.readouterr().out) == ["0.4", "0.3", "0.2"]


def test_every_algorithm_has_a_colour_and_a_marker_of_its_own():
    looks = [look(name).values() for name in ALGORITHMS]
    assert [len(set(each)) for each in zip(*looks, strict=True)] == [len(ALGORITHMS)] * 2


def files(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("[!.]*.*")}


def test_the_same_results_give_the_same_bytes_in_any_order_style_or_process(tmp_path, offpath):
    def outcome(run):
        return {"final_return": 9.0 * run.seed, "value_estimate": 10.0**run.seed, "true_value": 2.0}

    grids = grid("bcq ddpg", "Hopper-v5", "imperfect"), grid("pcl", "Copy", "online")
    parts = [results_folder(tmp_path / str(seed), planned(*grids, seeds=[seed]), outcome) for seed in (1, 5)]
    with matplotlib.rc_context({"lines.linewidth": 9, "axes.facecolor": "red"}):
        write_report(merge(parts), tmp_path / "first")
    finished = offpath("report", parts[1] / "runs.csv", "first", parts[0], "--out", "second")
    assert finished.returncode == 0 and not finished.stderr and "report.html" in finished.stdout
    assert files(tmp_path / "first") == files(tmp_path / "second")
    figures = {path.name for path in tmp_path.glob("second/figures/*")}
    assert figures == {f"test-{each}.png" for each in ("aggregates", "offline", "online", "values")}


@pytest.mark.parametrize("outcome", [None, FAILED], ids=["nothing run", "all failed"])
def test_results_without_a_single_score_still_give_a_page(tmp_path, outcome):
    runs = planned(grid("pcl bcq", "Copy", "online"))
    write_report(merge([results_folder(tmp_path / "in", runs, lambda run: outcome)]), tmp_path / "out")
    assert "1 of 1 runs are missing" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_another_machine_goes_on_from_the_tables_alone(tmp_path, offpath_here, untraced):
    cells = grid("bc vae_bc dqn", AIM, "random", seeds_together=2)
    matrix, runs = write_matrix(tmp_path / "m.toml", cells, seeds=[0, 1]), planned(cells, seeds=[0, 1])
    outcomes = dict(zip((run.id for run in runs), [120, 121, 122, FAILED], strict=False))
    earlier = results_folder(tmp_path / "earlier", runs, lambda run: outcomes.get(run.id))
    write_report(merge([earlier]), tmp_path / "board")
    refused = offpath_here("run", matrix, "--out", "board", "--device", "cpu")
    assert refused.returncode == 2 and "--done board" in refused.stderr

    part = offpath_here(
        "run", matrix, "--done", "board", "--only", "bc", "--only", "vae_bc", "--device", "cpu"
    )
    assert part.returncode == 0 and "1 to train on cpu, 3 finished already" in part.stdout
    assert len(list(tmp_path.glob("results/test/runs/*/result.json"))) == 1
    results = merge([tmp_path / "board", tmp_path / "results" / "test"])
    *kept, new = results.runs.itertuples()
    assert [run.final_return for run in kept] == [120, 121, 122]
    assert (new.status, new.dataset_steps, new.seeds_together) == ("ok", 200, 2) and len(new.hardware) > 3
    assert missing_runs(results)["algorithm"].tolist() == ["dqn"]
