"""Splitting a matrix into shards, and merging their tables."""

import pandas as pd
import pytest

from offpath_bench.matrix.populations import families, populations
from offpath_bench.matrix.results.collect import plan_table
from offpath_bench.matrix.results.folder import require_nothing_lost, write_plan, write_results
from offpath_bench.matrix.results.merge import merge
from offpath_bench.matrix.results.tables import RUN_COLUMNS
from offpath_bench.matrix.subsets import only, shard
from offpath_bench.support.errors import UserError
from tests.bench.support import grid, planned, published, record

POINT = {"updates": 20, "iterations": 20, "env_steps": 0, "return_mean": 1.0}


def merge_runs(sources):
    return merge(sources).runs


def folder_with(out, runs, **outcome):
    for run in runs:
        if not run.skip_reason:
            record(run, out, [POINT], **outcome)
    return published(runs, out)


def one_run():
    return planned(grid("bc", "Pendulum-v1", "random"), seeds=[7])


def assert_merged_like_the_whole(out, runs, parts):
    merged = merge([folder_with(out / str(number), part) for number, part in enumerate(parts)])
    write_results(merged, out / "merged")
    folder_with(out / "whole", runs)
    for table in ("runs.csv", "leaderboard.csv", "curves.csv", "plan.csv"):
        assert (out / "merged" / table).read_bytes() == (out / "whole" / table).read_bytes()
    return merged


def test_shards_merge_into_the_bytes_of_the_whole_even_if_some_are_empty(tmp_path):
    runs = planned(grid("bc bcq", "Pendulum-v1", "random online"), name="NA", seeds=[2**63 - 1, 5, 30])
    parts = [shard(runs, number, 9) for number in range(1, 10)]
    assert sorted(run.id for part in parts for run in part) == sorted(run.id for run in runs)
    assert [] in parts
    assert_merged_like_the_whole(tmp_path, runs, parts)


@pytest.mark.parametrize("name", ["NA", "007", "=1+1", "'=1", 'a,"b"\nc', "é"])
def test_an_awkward_name_survives_a_merge(tmp_path, name):
    runs = planned(grid("bc", "Pendulum-v1", "random online"), name=name)
    merged = assert_merged_like_the_whole(tmp_path, runs, [runs[:1], runs[1:]])
    assert set(merged.runs["matrix"]) == {name}


@pytest.mark.parametrize("gpu_bytes", [None, 4e9, 80e9])
@pytest.mark.parametrize("together", [{}, {"seeds_together": 3}])
def test_a_shard_never_changes_which_seeds_train_together(gpu_bytes, together):
    runs = planned(grid("bc bcq pcl", "Pendulum-v1", "random online", **together), seeds=range(11))

    def members(chosen):
        return {
            tuple(run.id for run in group)
            for family in families(chosen)
            for group in populations(family, gpu_bytes)
        }

    assert set.union(*(members(shard(runs, number, 4)) for number in range(1, 5))) == members(runs)


def test_names_on_one_axis_are_alternatives_and_on_two_must_both_fit():
    runs = planned(grid("pcl a2c dqn", "Copy Reverse", "online"))
    chosen = [(run.cell.task, run.cell.algorithm) for run in only(runs, ["pcl", "Reverse", "dqn"])]
    assert chosen == [("Reverse", "pcl"), ("Reverse", "dqn")] and only(runs, []) == runs


def test_a_stopped_commands_folder_gives_its_finished_runs_and_none_of_an_older_matrix(tmp_path):
    runs = planned(grid("bc", "Pendulum-v1", "random"), seeds=[7, 14, 21])
    write_plan(plan_table(runs), tmp_path)
    folders = [
        record(run, tmp_path, [POINT]).path for run in (*runs[:2], *planned(grid("pcl", "Copy", "online")))
    ]
    for sources in ([tmp_path], folders[:2], [tmp_path, folders[0]]):
        results = merge(sources)
        assert results.runs["final_return"].tolist() == [1, 2] and len(results.curves) == 2
    assert merge([tmp_path]).plan["seed"].tolist() == [7, 14, 21]


def test_a_growing_dataset_brings_its_agents_return_at_the_steps_revealed(tmp_path):
    runs = planned(grid("bc", "Pendulum-v1", "concurrent"))
    behaviour = [{"env_steps": 100, "return_mean": -8.0}, {"env_steps": 200, "return_mean": -4.0}]
    record(runs[0], tmp_path, [POINT | {"data_steps": 175}]).write_curve(behaviour, "behaviour.csv")
    assert merge([published(runs, tmp_path)]).curves["behaviour_return"].tolist() == [-5]


def test_a_report_never_writes_over_results_that_its_sources_lack(tmp_path):
    kept = folder_with(tmp_path / "kept", one_run())
    new = folder_with(tmp_path / "new", planned(grid("pcl", "Copy", "online")))
    require_nothing_lost(merge([kept, new]), kept)
    with pytest.raises(UserError, match=r"1 result.* that the sources lack"):
        require_nothing_lost(merge([new]), kept)


def test_a_result_takes_a_failures_place_and_two_results_clash(tmp_path):
    failed = folder_with(tmp_path / "failed", one_run(), status="failed", final_return=None)
    first, again = (folder_with(tmp_path / f"same{time}", one_run(), seconds=time) for time in (1.0, 2.0))
    for sources in ([failed, first, again], [again, first / "runs.csv", failed]):
        assert merge_runs(sources)[["status", "seconds"]].values.tolist() == [["ok", 1.0]]
    with pytest.raises(UserError, match=r"1\.0 \(ok\) in .*same1.*, and 3\.0 \(ok\) in .*other"):
        merge_runs([first, folder_with(tmp_path / "other", one_run(), final_return=3.0)])


def test_a_preferred_source_settles_a_clash_with_its_result_and_its_curve(tmp_path):
    (run,) = one_run()
    for name, value in {"low": 1.0, "high": 3.0}.items():
        record(run, tmp_path / name, [POINT | {"return_mean": value}], final_return=value)
        published([run], tmp_path / name)
    results = merge([tmp_path / "low", tmp_path / "high"], preferred=tmp_path / "high")
    assert [*results.runs["final_return"], *results.curves["return_mean"]] == [3.0, 3.0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"run_id": "1.2E+11"}, "row 2, column 'run_id' is '1.2E"),
        ({"status": "fine"}, "row 2, column 'status' is 'fine'"),
        ({"final_return": None}, "row 2, column 'final_return' is empty"),
        ({"final_return": "1.5 m"}, "row 2, column 'final_return' is '1.5 m'"),
        ({"seed": None}, "row 2, column 'seed' is empty"),
    ],
)
def test_an_altered_table_is_refused_with_the_cause(tmp_path, change, message):
    path = folder_with(tmp_path, one_run()) / "runs.csv"
    pd.read_csv(path).assign(**change).to_csv(path, index=False)
    with pytest.raises(UserError, match=message):
        merge_runs([path])


def test_a_table_with_a_byte_order_mark_crlf_and_empty_rows_is_read_alike(tmp_path):
    clean = (folder_with(tmp_path, one_run()) / "runs.csv").read_text()
    empty_row = "," * len(RUN_COLUMNS) + "\n"
    (tmp_path / "saved.csv").write_text(clean + empty_row, "utf-8-sig", newline="\r\n")
    pd.testing.assert_frame_equal(merge_runs([tmp_path / "saved.csv"]), merge_runs([tmp_path]))
