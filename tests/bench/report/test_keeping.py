"""No command drops a finished row, or replaces a file that is not Offpath's."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

from offpath_bench.matrix.results.merge import merge
from offpath_bench.report.coverage import caveats
from offpath_bench.report.entrants import entries
from offpath_bench.report.style import Picture
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support import ownership
from tests.bench.support import grid, planned, published, record, write_matrix

ROOT = Path(__file__).parents[3]
FIRST_RELEASE = ROOT / "tests" / "release" / "samples" / "0.1.0.zip"
POINT = {"updates": 20, "iterations": 20, "env_steps": 0, "return_mean": 1.0}
BC, BCQ = (grid(name, "Pendulum-v1", "random") for name in ("bc", "bcq"))


@pytest.fixture
def trained(monkeypatch):
    """The runs that were trained. Each gets a made-up return of 5."""
    runs = []

    def execute(groups, setup):
        for run in (run for group in groups for run in group.recorded):
            runs.append(run)
            record(run, setup.out, [POINT], final_return=5.0, data_return=0.0)

    monkeypatch.setattr("offpath_bench.api.matrices.execute", execute)
    monkeypatch.setattr("offpath_bench.cli.policies.execute", execute)
    return runs


@pytest.fixture
def run(offpath_here, trained, tmp_path):
    def run(grids, *flags, name="test"):
        matrix = write_matrix(tmp_path / "m.toml", *grids, name=name)
        return offpath_here("run", matrix, "--out", "out", "--device", "cpu", *flags)

    return run


@pytest.fixture
def report(offpath_here, monkeypatch):
    """With no comparisons and one empty figure, since the real ones take seconds."""
    monkeypatch.setattr(
        "offpath_bench.report.write._pictures",
        lambda *tables: [Picture.of(Figure((1, 1)), "test-offline", "")],
    )
    monkeypatch.setattr("offpath_bench.report.aggregates._comparisons", lambda wanted: [])
    return lambda *arguments: offpath_here("report", *arguments)


@pytest.fixture
def first_release(tmp_path):
    shutil.unpack_archive(FIRST_RELEASE, tmp_path)


def finished(out, *grids, final_return=1.0):
    runs = planned(*grids)
    for each in runs:
        record(each, out, [POINT], final_return=final_return)
    return published(runs, out)


def returns(out):
    return pd.read_csv(out / "runs.csv")[["algorithm", "final_return"]].values.tolist()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("flags", [["--done", "out"], ["--only", "bcq", "--only", "bc"]])
def test_a_folder_of_tables_alone_keeps_its_rows_and_curves(run, tmp_path, flags):
    shutil.rmtree((out := finished(tmp_path / "out", BC)) / "runs")
    run([BC, BCQ], *flags)
    assert returns(out) == [["bc", 1], ["bcq", 5]]
    assert len(pd.read_csv(out / "curves.csv")) == 2


def test_a_second_shard_in_one_folder_keeps_the_first(run, tmp_path):
    run([BC, BCQ], "--shard", "1/2")
    run([BC, BCQ], "--shard", "2/2")
    assert returns(tmp_path / "out") == [["bc", 5], ["bcq", 5]]


def test_an_edited_matrix_keeps_finished_runs_and_drops_failed_ones(run, tmp_path):
    old = planned(BC, grid("iql", "Pendulum-v1", "random"))
    record(old[0], out := tmp_path / "out", final_return=1.0)
    record(old[1], out, status="failed", final_return=None)
    published(old, out)
    assert "keep 1 earlier result" in run([BCQ]).stdout
    assert pd.read_csv(out / "leaderboard.csv")["algorithm"].tolist() == ["bcq", "bc"]
    assert pd.read_csv(out / "plan.csv")["algorithm"].tolist() == ["bcq"]


def test_a_cell_that_an_edit_replaced_is_kept_but_not_compared(run, tmp_path):
    finished(out := tmp_path / "out", grid("bc", "Pendulum-v1", "random", dataset_steps=77))
    run([BC])
    results = merge([out])
    assert sorted(results.scored["final_return"]) == [1, 5]
    assert entries(results)["final_return"].tolist() == [5]
    assert caveats(results)[0].startswith(
        "1 run(s) have settings or data that their matrix has since replaced"
    )


def test_a_new_revision_takes_the_old_ones_place_in_the_leaderboard(run, tmp_path):
    (old,) = planned(BC)
    record(old := replace(old, cell=replace(old.cell, revision=0)), tmp_path / "out", final_return=1.0)
    published([old], tmp_path / "out")
    run([BC])
    assert sorted(returns(tmp_path / "out")) == [["bc", 1], ["bc", 5]]
    assert pd.read_csv(tmp_path / "out" / "leaderboard.csv")["return_mean"].tolist() == [5]


def test_a_leaderboard_alone_is_set_aside(run, tmp_path):
    (out := tmp_path / "out").mkdir()
    shutil.copy(finished(tmp_path / "first", BC) / "leaderboard.csv", out)
    run([BCQ])
    assert pd.read_csv(next(out.glob("replaced/*/leaderboard.csv")))["algorithm"].tolist() == ["bc"]


def test_a_run_whose_row_and_folder_were_deleted_is_gone_without_a_warning(run, tmp_path):
    shutil.rmtree((out := finished(tmp_path / "out", BC)) / "runs")
    (out / "runs.csv").write_text((out / "runs.csv").read_text().partition("\n")[0])
    assert run([BCQ]).stderr == ""
    assert returns(out) == [["bcq", 5]]


def test_a_job_that_ends_after_its_run_has_left_the_plan_is_recorded(run, tmp_path):
    finished(tmp_path / "out", BCQ, final_return=5.0)
    record(planned(BC)[0], tmp_path / "out", final_return=1.0)
    run([BCQ])
    assert returns(tmp_path / "out") == [["bc", 1], ["bcq", 5]]


def test_two_matrices_in_one_folder_share_a_run_and_keep_their_plans(run, tmp_path):
    shutil.rmtree((out := finished(tmp_path / "out", BC)) / "runs")
    run([BC, BCQ], name="other")
    assert returns(out) == [["bc", 1], ["bcq", 5], ["bc", 1]]
    assert pd.read_csv(out / "plan.csv")["matrix"].tolist() == ["other", "other", "test"]


def test_a_deleted_result_is_made_again_and_its_row_is_set_aside(run, tmp_path):
    out = finished(tmp_path / "out", BC)
    RunFolder.of(planned(BC)[0], out).result_path.unlink()
    run([BC])
    assert [returns(each) for each in (out, *out.glob("replaced/*"))] == [[["bc", 5]], [["bc", 1]]]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",", ";").replace("\n", ";note\n"),
        lambda text: f"{text}Ask Kim about this\n",
    ],
    ids=["column", "row"],
)
def test_notes_that_were_added_to_a_table_are_set_aside(run, tmp_path, edit):
    path = finished(tmp_path / "out", BC) / "leaderboard.csv"
    path.write_text(edited := edit(path.read_text()))
    run([BC])
    assert [each.read_text() for each in tmp_path.glob("out/replaced/*/leaderboard.csv")] == [edited]


@pytest.mark.parametrize("name", ["runs.csv", "plan.csv", "curves.csv", "leaderboard.csv"])
def test_run_refuses_a_users_table_before_it_writes_anything(run, tmp_path, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("run_id,seed,format_version\n1,2,3\n")
    before = contents(out)
    assert f"{name} exists, and is not what Offpath writes" in run([BC]).stderr
    assert contents(out) == before


def test_run_refuses_a_table_that_it_cannot_read_before_it_trains(run, trained, tmp_path):
    path = finished(tmp_path / "out", BC) / "runs.csv"
    path.write_text(path.read_text().replace(",ok,", ",fine,"))
    assert "row 2, column 'status'" in run([BC, BCQ]).stderr
    assert trained == []


def test_the_first_releases_folders_are_known_and_rewritten_whole(
    first_release, offpath_here, report, trained, tmp_path
):
    before = pd.read_csv(tmp_path / "run" / "runs.csv")
    assert offpath_here("run", "matrix.toml", "--out", "run", "--device", "cpu").stderr == ""
    assert report("run", "--out", "report").stderr == ""
    after = pd.read_csv(tmp_path / "report" / "runs.csv")
    # An algorithm with a new revision adds a row.
    kept = after[after["run_id"].isin(before["run_id"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(kept[before.columns], before, check_dtype=False)


def test_the_published_page_and_figures_are_known():
    assert ownership.is_page(ROOT / "leaderboard" / "report.html")
    assert {*map(ownership.is_report_figure, ROOT.glob("leaderboard/figures/*"))} == {True}


@pytest.mark.parametrize(
    "name", ["plan.csv", "pairs.csv", "report.html", "figures/test-offline.png", "figures"]
)
def test_report_refuses_a_users_file_before_it_writes_anything(report, tmp_path, name):
    (path := tmp_path / "board" / name).parent.mkdir(parents=True)
    Figure((1, 1)).savefig(path, format="png", dpi=130) if "png" in name else path.write_text("mine")
    before = contents(tmp_path / "board")
    assert report(finished(tmp_path / "out", BC), "--out", "board").returncode == 2
    assert contents(tmp_path / "board") == before


def test_report_replaces_another_result_of_a_run_only_when_told_to(report, tmp_path):
    board, new = finished(tmp_path / "board", BC), finished(tmp_path / "new", BC, final_return=2.0)
    assert "has another result of run" in report(new, "--out", board).stderr
    report(new, board, "--prefer", new, "--out", board)
    assert returns(board) == [["bc", 2]]
    # Its run folder still has the other one.
    assert report(board, "--prefer", board / "runs.csv", "--out", board).returncode == 0


def test_report_counts_the_folders_of_a_stopped_command_as_results(report, tmp_path):
    ((board := finished(tmp_path / "board", BC)) / "runs.csv").unlink()
    assert (
        "1 result(s) that the sources lack" in report(finished(tmp_path / "new", BCQ), "--out", board).stderr
    )


@pytest.mark.parametrize("flags", [[], ["board", "--prefer", "alone.csv"]])
def test_a_report_of_rows_alone_keeps_the_curves_and_plan_of_its_folder(report, tmp_path, flags):
    shutil.rmtree((board := finished(tmp_path / "board", BC)) / "runs")
    shutil.copy(board / "runs.csv", tmp_path / "alone.csv")
    before = contents(board)
    assert report("alone.csv", *flags, "--out", board).returncode == 0
    assert contents(board).items() >= before.items()


def test_a_name_that_the_terminal_cannot_show_is_escaped(run, monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    run([BC], name="Zoë")
    assert b"Zo\\xeb: 1 to train" in terminal.buffer.getvalue()


def test_the_default_report_sets_aside_the_rows_that_it_replaces(report, tmp_path):
    shutil.rmtree((out := finished(tmp_path / "results" / "report", BC)) / "runs")
    report(finished(tmp_path / "second", BCQ))
    assert [returns(each) for each in (out, *out.glob("replaced/*"))] == [[["bcq", 1]], [["bc", 1]]]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("speed.csv", "speed --out . --device cpu"),
        ("mine.png", "data inspect imported-v0 --figure mine.png"),
        ("mine.onnx", "export trained --out mine.onnx"),
        ("Pendulum-v1.json", "expert Pendulum-v1 --out ."),
        ("Pendulum-v1.npz", "expert Pendulum-v1 --out ."),
    ],
)
def test_other_commands_refuse_a_users_file(offpath_here, tmp_path, name, command):
    (tmp_path / name).write_text("mine")
    assert f"{name} exists, and is not what Offpath writes" in offpath_here(*command.split()).stderr


def test_speed_sets_earlier_timings_aside(offpath_here, tmp_path, monkeypatch):
    monkeypatch.setattr("offpath_bench.speed.benchmark.run_benchmark", lambda *arguments: None)
    before = Path(shutil.copy(ROOT / "benchmarks" / "speed.csv", tmp_path)).read_bytes()
    offpath_here("speed", "--out", ".", "--device", "cpu")
    assert [each.read_bytes() for each in tmp_path.glob("replaced/*/speed.csv")] == [before]


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_a_figure_of_the_data_is_told_from_another(
    first_release, offpath_here, tmp_path, monkeypatch, suffix
):
    # Drawing the panels takes a second, and they play no part.
    monkeypatch.setattr(Figure, "draw", lambda figure, renderer: None)
    ours, other = (tmp_path / f"{name}.{suffix}" for name in ("ours", "other"))
    offpath_here("data", "inspect", "imported-v0", "--figure", ours)
    Figure().savefig(other)
    assert [*map(ownership.is_data_figure, (ours, other))] == [True, False]


def test_the_bundled_experts_records_are_known():
    records = ROOT.glob("benchmarks/offpath_bench/regimes/experts/bundled/*.json")
    assert {*map(ownership.is_expert_record, records)} == {True}


@pytest.mark.parametrize(
    "command",
    [
        "data import imported-v0 --out imported-v0/new",
        "data import imported-v0 --out link/deep/new",
        "data import imported-v0 --id imported-v0/new-v0",
        "data make Pendulum-v1 random --steps 40 --out imported-v0/data/new",
    ],
)
def test_no_dataset_is_written_inside_another(first_release, offpath_here, tmp_path, command):
    (tmp_path / "link").symlink_to("imported-v0/data")
    refused = offpath_here(*command.split(), MINARI_DATASETS_PATH=str(tmp_path))
    assert "lies inside the dataset" in refused.stderr


def test_a_projects_own_metadata_makes_it_no_dataset(first_release, offpath_here, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "metadata.json").write_text('{"author": "me"}')
    assert offpath_here("data", "import", "imported-v0", "--out", "data/new").returncode == 0


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PK")], ids=["gone", "cut"])
def test_train_makes_a_lost_policy_again(first_release, offpath_here, trained, tmp_path, damage):
    command = ["train", "imported-v0", "--algorithm", "bc", "--task", "Pendulum-v1", "--out", "out"]
    offpath_here(*command)
    damage(Path(shutil.copy(tmp_path / "trained" / "policy.npz", tmp_path / "out")))
    assert "gone or damaged" in offpath_here(*command).stderr
    assert len(trained) == 2


@pytest.mark.parametrize("command", ["evaluate trained", "export trained --out policy.pt2"])
def test_a_lost_policy_is_named(first_release, offpath_here, tmp_path, command):
    (tmp_path / "trained" / "policy.npz").unlink()
    assert "policy.npz is gone or damaged" in offpath_here(*command.split()).stderr
