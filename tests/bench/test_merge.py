"""Splitting a matrix into shards, and merging their tables."""

import pandas as pd
import pytest

from offpath_bench import results
from offpath_bench.errors import UserError
from offpath_bench.groups import groups, shard
from offpath_bench.merge import merge_runs
from offpath_bench.publish import publish, publish_runs
from offpath_bench.run_folder import Result, RunFolder
from tests.bench.support import grid, planned


def folder_with(out, runs, **outcome):
    for run in runs:
        if not run.skip_reason:
            RunFolder.of(run, out).finish(Result(**{"status": "ok", "final_return": run.seed / 7} | outcome))
    publish_runs(runs, out)
    return out


def one_run():
    return planned(grid("bc", "Pendulum-v1", "random"), seeds=[7])


@pytest.mark.parametrize("name", ["NA", "007", "=1+1", "'=1", 'a,"b"\nc', "é"])
def test_shards_merge_into_the_bytes_of_the_whole_even_if_some_are_empty(tmp_path, name):
    runs = planned(grid("bc bcq", "Pendulum-v1", "random online"), name=name, seeds=[2**63 - 1, 5, 30])
    parts = [shard(runs, number, 9) for number in range(1, 10)]
    assert sorted(run.id for part in parts for run in part) == sorted(run.id for run in runs) and [] in parts
    merged = merge_runs([folder_with(tmp_path / str(number), part) for number, part in enumerate(parts)])
    assert set(merged["matrix"]) == {name}
    publish(merged, tmp_path / "merged")
    folder_with(tmp_path / "whole", runs)
    for table in ("runs.csv", "leaderboard.csv"):
        assert (tmp_path / "merged" / table).read_bytes() == (tmp_path / "whole" / table).read_bytes()


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("together", [{}, {"seeds_together": 3}])
def test_a_shard_never_changes_which_seeds_train_together(on_gpu, together):
    runs = planned(grid("bc bcq pcl", "Pendulum-v1", "random online", **together), seeds=range(11))

    def members(chosen):
        return {tuple(run.id for run in group) for group in groups(chosen, on_gpu)}

    assert set.union(*(members(shard(runs, number, 4)) for number in range(1, 5))) == members(runs)


def test_a_result_takes_a_failures_place_and_two_results_clash(tmp_path):
    failed = folder_with(tmp_path / "failed", one_run(), status="failed", final_return=None)
    first, again = (folder_with(tmp_path / f"same{time}", one_run(), seconds=time) for time in (1.0, 2.0))
    assert merge_runs([failed, first, again])[["status", "seconds"]].values.tolist() == [["ok", 1.0]]
    with pytest.raises(UserError, match=r"1\.0 \(ok\) in .*same1.*, and 3\.0 \(ok\) in .*other"):
        merge_runs([first, folder_with(tmp_path / "other", one_run(), final_return=3.0)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"run_id": "1.2E+11"}, "row 1 has no valid 'run_id'"),
        ({"status": "fine"}, "no valid 'status'"),
        ({"final_return": None}, "no valid 'final_return'"),
        ({"final_return": "1,5"}, "1,5"),
        ({"seed": None}, "no valid 'seed'"),
    ],
)
def test_an_altered_table_is_refused_with_the_cause(tmp_path, change, message):
    path = folder_with(tmp_path, one_run()) / "runs.csv"
    pd.read_csv(path).assign(**change).to_csv(path, index=False)
    with pytest.raises(UserError, match=message):
        merge_runs([path])


def test_a_table_with_a_byte_order_mark_crlf_and_empty_rows_is_read_alike(tmp_path):
    clean = (folder_with(tmp_path, one_run()) / "runs.csv").read_text()
    empty_row = "," * len(results.RUN_COLUMNS) + "\n"
    (tmp_path / "saved.csv").write_text(clean + empty_row, "utf-8-sig", newline="\r\n")
    pd.testing.assert_frame_equal(merge_runs([tmp_path / "saved.csv"]), merge_runs([tmp_path]))
