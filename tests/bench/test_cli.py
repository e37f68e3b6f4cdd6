"""The real command, in real processes wherever they matter."""

import os
import runpy
import shutil
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from tensordict import TensorDict

from offpath_bench import load_policy
from offpath_bench.algorithms.registry import find_algorithm
from offpath_bench.support.errors import UserError
from tests.bench.support import AIM, DIES, RAISES, grid, write_matrix

EXAMPLES = Path(__file__).parents[2] / "examples"
RUN_COLUMNS = """run_id matrix task regime dataset algorithm variant seed status
final_return score updates env_steps seconds device version"""
BOARD_COLUMNS = """matrix task regime dataset algorithm variant
rank seeds diverged failed return_mean return_std score data_return updates"""


@pytest.fixture
def announced(offpath_here, monkeypatch):
    """What `offpath run` says that it will do, without the training."""
    monkeypatch.setattr("offpath_bench.api.matrices.execute", lambda groups, setup: None)
    return lambda matrix: offpath_here("run", matrix, "--out", "out", "--device", "cpu").stdout


def test_a_matrix_runs_alike_on_any_number_of_workers_and_is_not_run_twice(
    offpath, offpath_here, untraced, tmp_path, cache
):
    grids = grid("bcq bc unified_pcl", AIM, "random"), grid("pcl", "Copy", "online", updates=6)
    matrix = write_matrix(tmp_path / "m.toml", *grids, name="[bold]../mine", seeds=[0, 1])
    first = offpath("run", matrix, "--device", "cpu", "--workers", 2)
    assert first.returncode == 0 and "Warning" not in first.stderr, first.stderr
    (out,) = (tmp_path / "results").iterdir()
    runs, board = pd.read_csv(out / "runs.csv"), pd.read_csv(out / "leaderboard.csv")
    assert set(RUN_COLUMNS.split()) <= set(runs) and set(BOARD_COLUMNS.split()) <= set(board)
    assert runs["status"].tolist() == ["ok"] * 6 + ["skipped"] * 2
    assert board.select_dtypes("number").columns.tolist() == board.columns[6:].drop("cell_id").tolist()
    assert (
        str(out / "leaderboard.csv") in first.stdout
        and "[bold]../mine" in first.stdout
        and " left)" in first.stderr
    )
    assert f"{board['return_mean'][0]:.1f}" in first.stdout and "cannot take continuous" in first.stdout
    assert len([each for each in (cache / "datasets").iterdir() if each.is_dir()]) == 1

    other = offpath_here(
        "run", matrix, "--device", "cpu", "--workers", 1, "--out", "other", OFFPATH_CACHE_DIR="cache2"
    )
    assert other.returncode == 0, other.stderr
    assert pd.read_csv(tmp_path / "other" / "runs.csv")["data_sha256"].equals(runs["data_sha256"])
    for path in [out / "leaderboard.csv", *out.glob("runs/*/curve.csv")]:
        assert path.read_bytes() == (tmp_path / "other" / path.relative_to(out)).read_bytes()

    before = (out / "runs.csv").read_bytes()
    again = offpath_here("run", matrix, "--device", "cpu")
    assert (
        "0 to train on cpu, 6 finished already" in again.stdout and (out / "runs.csv").read_bytes() == before
    )


def test_a_users_algorithm_runs_from_the_working_folder_and_again_once_it_is_edited(
    offpath, announced, tmp_path
):
    module = Path(shutil.copy(EXAMPLES / "own_algorithm.py", tmp_path))
    name, options = "own_algorithm:build", {"hidden": [16], "learning_rate": 0.02, "sharpness": [0, 10]}
    settings = {"updates": 300, "dataset_steps": 1000, "evaluation_episodes": 30}
    matrix = write_matrix(tmp_path / "m.toml", grid(name, AIM, "random", options, **settings))
    finished = offpath("run", matrix, "--out", "out", "--device", "cpu", "--workers", 1, PYTHONSAFEPATH="1")
    assert finished.returncode == 0, finished.stderr
    best, worst = pd.read_csv(tmp_path / "out" / "leaderboard.csv").itertuples()
    assert best.algorithm == name and "sharpness=10" in best.variant
    assert best.return_mean > -0.15 and worst.return_mean < -0.4

    folder = next((tmp_path / "out" / "runs").iterdir())
    with pytest.raises(UserError, match="pass that function as `builder`"):
        load_policy(folder)
    policy = load_policy(folder, builder=runpy.run_path(module)["build"])
    assert 0 <= policy(TensorDict(observation=torch.zeros(3)))["action"] <= 10

    def announced_afresh():
        try:
            return announced(matrix)
        finally:
            sys.modules.pop("own_algorithm", None)
            find_algorithm.cache_clear()

    assert "0 to train" in announced_afresh()
    module.write_text(module.read_text().replace("torch.optim.Adam", "torch.optim.AdamW"))
    assert "2 to train" in announced_afresh()


def test_failures_are_recorded_and_tried_again_and_stop_nothing_else(offpath, announced, tmp_path):
    grids = grid("pcl", DIES, "online"), grid("bc", f"{RAISES} {AIM}", "random")
    matrix = write_matrix(tmp_path / "m.toml", *grids)
    finished = offpath("run", matrix, "--out", "out", "--device", "cpu", "--workers", 1)
    runs = pd.read_csv(tmp_path / "out" / "runs.csv", index_col="task").loc[[DIES, RAISES, AIM]]
    assert finished.returncode == 1 and runs["status"].tolist() == ["failed", "failed", "ok"]
    assert "exit code -9" in runs["reason"][DIES] and "the simulator broke" in runs["reason"][RAISES]
    assert runs["final_return"].isna().tolist() == [True, True, False]
    assert pd.read_csv(tmp_path / "out" / "leaderboard.csv")["failed"].sum() == 2
    assert any("Traceback" in path.read_text() for path in tmp_path.glob("out/runs/*/error.txt"))
    assert "2 to train" in announced(matrix)


def test_one_command_owns_a_folder_and_ctrl_c_leaves_no_process(start, offpath, tmp_path):
    matrix = write_matrix(tmp_path / "m.toml", grid("bc", AIM, "random", updates=10**9))
    # Tests that run in a shell's background inherit an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    # So many updates would be compiled first.
    process = start("run", matrix, "--out", "out", "--device", "cpu", "--compile", "off", preexec_fn=listen)
    try:
        while not list(tmp_path.glob("out/runs/*/settings.json")):
            assert process.poll() is None
            time.sleep(0.2)
        second = offpath("run", matrix, "--out", "out", "--device", "cpu")
        assert second.returncode == 2 and "another offpath command is writing to out" in second.stderr
    finally:
        os.killpg(process.pid, signal.SIGINT)
    # Workers share these pipes, so this returns only once they have all gone.
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Stopped" in errors and "Traceback" not in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quick", "--device", "cuda"], "finds no CUDA device"),
        (["run", "quick", "--device", "gpu"], "must be auto, cpu, cuda or cuda:N"),
        (["run", "quick", "--workers", "0"], "--workers"),
        (["run", "quick", "--device", "cpu", "--out", "bad.toml"], "File exists"),
        (["run", "quick", "--shard", "0/2"], "I from 1 to N"),
        (["run", "quick", "--gpus", "1"], "--gpus needs --slurm"),
        (["report", "absent"], "No such file or directory: 'absent'"),
        (["run", "quick", "--only", "hopper"], "the nearest is 'Hopper-v5'"),
        (["run", "quick", "--only", "Copy", "--only", "bcq"], "no cell of this matrix matches Copy, bcq"),
        (["run", "quick", "--device", "cpu", "--done", "."], "neither a run's folder nor"),
        (["run", "bad.toml"], "unknown algorithm 'bqc'"),
        (["plan", "quik"], "the nearest is 'quick'"),
        (["expert", "CartPole-v1"], "its actions are discrete"),
    ],
)
def test_bad_input_gets_a_message_before_anything_is_written(
    offpath_here, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    write_matrix(tmp_path / "bad.toml", grid("bqc", AIM, "random"))
    refused = offpath_here(*arguments)
    assert refused.returncode == 2 and message in refused.stderr and "Traceback" not in refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.toml"]


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--help"], ["run", "plan", "list"]),
        (["list"], ["unified_pcl", "Copy", "Hopper-v5", "imperfect", "quick"]),
        (["plan", "m.toml"], ["runs: 2, skipped: 2, datasets: 1, updates: 40", "bc needs a dataset"]),
    ],
)
def test_looking_loads_no_torch_and_writes_nothing(offpath, tmp_path, arguments, shown):
    write_matrix(tmp_path / "m.toml", grid("bc", "HalfCheetah-v5", "random online"), seeds=[0, 1])
    finished = offpath(*arguments, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert finished.returncode == 0 and all(text in finished.stdout for text in shown)
    assert "typer" in imported and not imported & {"torch", "pandas"}
    assert [path.name for path in tmp_path.iterdir()] == ["m.toml"]
