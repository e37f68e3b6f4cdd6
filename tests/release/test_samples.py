"""What each release stored still opens, whole."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from offpath_bench import load_logs
from offpath_bench.cli import app
from offpath_bench.data.store import is_intact, read_dataset
from offpath_bench.evaluation.rollouts import greedy_returns
from offpath_bench.matrix.costs import Speeds
from offpath_bench.matrix.file import load_matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.matrix.results.folder import write_results
from offpath_bench.matrix.results.merge import merge
from offpath_bench.regimes.experts.catalog import find_expert
from offpath_bench.regimes.experts.network import load_expert
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.train import train
from offpath_bench.tasks.catalog import find_task
from tests.bench.support import CPU, NEVER
from tests.release.make_samples import SAMPLES, behaviour


@pytest.fixture(autouse=True, params=sorted(SAMPLES.glob("*.zip")), ids=lambda path: path.stem)
def _unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OFFPATH_CACHE_DIR", str(tmp_path / "cache"))


def test_every_policy_acts_as_it_did():
    for folder, outputs in json.loads(Path("behaviour.json").read_text()).items():
        expected = {key: pytest.approx(values, abs=1e-4) for key, values in outputs.items()}
        assert behaviour(Path(folder)) == expected, folder


def test_the_same_matrix_has_the_same_ids_but_for_new_revisions():
    """Otherwise finished runs would be trained again, and their datasets made again."""
    stored = {run_id: folder.stored_run() for run_id, folder in RunFolder.all_in(Path("run")).items()}
    assert [run.id for run in stored.values()] == list(stored)
    cells = {run.label: run.cell for run in stored.values()}
    for run in plan_runs(load_matrix("matrix.toml")):
        then = cells[run.label]
        assert replace(run.cell, revision=then.revision, task_revision=then.task_revision).id == then.id


@pytest.mark.parametrize("sources", ["report", "run", "run/runs/*"])
def test_the_tables_and_the_folders_give_the_stored_figures(sources):
    write_results(merge(list(Path().glob(sources))), Path("again"))
    for name in ("runs.csv", "leaderboard.csv", "curves.csv"):
        then, now = (pd.read_csv(Path(each, name)) for each in ("report", "again"))
        names = then.columns.drop("format_version")
        pd.testing.assert_frame_equal(now[names], then[names])


def test_a_made_dataset_and_its_imported_copy_hold_the_same_steps():
    (folder,) = Path("cache/datasets").glob("Pendulum*")
    made, imported = read_dataset(folder).steps, load_logs("imported-v0").buffer[:]
    assert is_intact(folder) and len(made) == 40
    for key in ("observation", "action", ("next", "observation"), ("next", "reward")):
        assert made[key].equal(imported[key])


def test_a_trained_folder_is_judged_on_its_own_copy_of_the_data():
    shutil.rmtree("imported-v0")
    found = json.loads(CliRunner().invoke(app, ["evaluate", "trained", "--updates", "1", "--json"]).stdout)
    assert found["start_states"] == 1 and found["data_discounted_return"] < 0


def test_a_stopped_training_goes_on_from_its_checkpoint():
    runs, shares = plan_runs(load_matrix("stopped.toml")), []
    for run in runs:
        train([run], Path("stopped"), CPU, shares.append, NEVER)
    assert [RunFolder.of(run, Path("stopped")).result().status for run in runs] == ["ok", "ok"]
    assert min(shares) > 0.5


def test_a_users_expert_and_the_measured_speeds_are_found():
    task = find_task("InvertedPendulum-v5")
    assert greedy_returns(task, load_expert(task, find_expert(task.name)), 1, seed=0) > 0
    assert Speeds.measured().rows.fixed == 3e-3
