"""From a file to a policy, through the commands and through a matrix."""

import json
import re
import shlex
import shutil
from pathlib import Path

import minari
import numpy as np
import pandas as pd
import pytest
import torch
from tensordict import TensorDict
from typer.testing import CliRunner

from offpath_bench import load_policy
from offpath_bench.cli import app
from offpath_bench.matrix.file import load_matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.support.errors import UserError
from tests.bench.logs.samples import table
from tests.bench.support import AIM, quiet

PAGE = (Path(__file__).parents[3] / "docs" / "own_logs.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setattr("signal.signal", quiet)


def command(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def aim_log(path="aim.csv"):
    """Actions near the target of the Aim task, which lie far from ±1."""
    generator = np.random.default_rng(0)
    target, step = generator.uniform(2, 8, 500), np.arange(500) % 5
    action = target + generator.normal(0, 0.3, 500)
    columns = {"obs_0": target - 5, "obs_1": step / 5, "obs_2": 7.0, "action": action}
    pd.DataFrame(columns | {"reward": -(((action - target) / 5) ** 2), "done": step == 4}).to_csv(path)


def test_the_walk_through_in_the_docs_runs(without_workers, untraced):
    names, ran = {}, []
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", PAGE, re.S | re.M):
        if language == "python":
            exec(re.sub(r"(updates|online_steps)=[0-9_]+", r"\1=10", code), names)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            ran.append(shlex.split(line)[1])
            budget = "--online-steps" if "--online-steps" in line else "--updates"
            smaller = " --episodes 2" * (ran[-1] == "evaluate") + f" {budget} 10" * (
                ran[-1] in ("train", "evaluate")
            )
            command(line.removeprefix("offpath") + smaller)
    assert set(ran) == {"data", "train", "evaluate", "export"}
    assert names["actions"].columns.tolist() == ["torque", "critic_value", "far_from_data"]
    assert names["action"].shape == (1, 1) and abs(names["action"].item()) <= 2


def test_inspect_prints_json_alone_and_draws_a_figure(offpath, offpath_here, tmp_path):
    table().rename(columns={"action_0": "$\\bad{$"}).to_csv("log.csv")
    done = offpath("data", "inspect", "log.csv", "--json", "--figure", "log.png", "--column", "action=$*")
    summary = json.loads(done.stdout)
    assert [summary[key] for key in ("steps", "episodes", "terminated", "mean_return")] == [10, 4, 2, 32.5]
    assert "assumed" in summary["warnings"][0] and (tmp_path / "log.png").read_bytes().startswith(b"\x89PNG")
    refused = offpath_here("data", "inspect", "log.csv", "--json")
    assert (refused.returncode, refused.stdout) == (2, "") and refused.stderr.startswith(
        "error: log.csv: no column"
    )


def test_import_and_make_write_minari_datasets_and_replace_none():
    table().to_csv("my log.csv")
    assert "2 rows dropped" in command("data import 'my log.csv'").stdout
    command("data make CartPole-v1 random --steps 50 --out minari/cart-v0")
    assert [minari.load_dataset(name).total_steps for name in ("my_log-v0", "cart-v0")] == [8, 50]
    assert "discrete, one of 2 (from the file)" in command("data inspect cart-v0").stdout
    for line, message in {
        "data import 'my log.csv' --id cart-v0": "exists already",
        "data import 'my log.csv' --id ../up-v0": "looks like",
        "data make CartPole-v1 online": "has no dataset",
        "data make CartPole-v1 imperfect": "needs a trained expert",
        "data inspect nothing.csv": "no file",
    }.items():
        with pytest.raises(UserError, match=message):
            command(line)


def test_a_trained_folder_stands_alone_and_acts_in_the_datas_units(tmp_path):
    aim_log()
    train = "train aim.csv --algorithm bc --out run --updates 300"
    train += " --option hidden=[32] --option learning_rate=0.01"
    assert "likely a time limit" in command(train).stderr
    assert "Training" not in command(train).stdout
    for other in (f"{train} --seed 1", train.replace("--out run", "--out .")):
        with pytest.raises(UserError, match="choose another --out"):
            command(other)
    with pytest.raises(UserError, match=r"only a \.pt2 or \.onnx file is replaced"):
        command("export run --out aim.csv")
    shutil.move("run", "moved")
    (tmp_path / "aim.csv").unlink()
    rows = TensorDict(observation=torch.tensor([[-2.0, 0, 7], [2.0, 0, 7]]), batch_size=2)
    assert load_policy("moved")(rows)["action"].flatten().tolist() == pytest.approx([3, 7], abs=0.3)
    estimate = json.loads(command("evaluate moved --updates 300 --gamma 0.5 --json").stdout)
    measured = json.loads(command(f"evaluate moved --task {AIM} --gamma 0.5 --json").stdout)
    assert (estimate["method"], estimate["start_states"], estimate["warnings"]) == ("fqe", 100, [])
    assert -0.02 < measured["mean_return"] < measured["discounted_return"] < 0
    assert estimate["fqe_estimate"] > estimate["data_discounted_return"]
    with pytest.raises(UserError, match="CartPole-v1 has observations of 4"):
        command("evaluate moved --task CartPole-v1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algorithm bqc", "the nearest is"),
        ("--algorithm a2c", "collect its own data"),
        ("--algorithm discrete_bcq", "cannot take continuous actions, which the data has"),
        ("--algorithm bcq --option hiden=[8]", "the nearest is 'hidden'"),
        ("--algorithm bcq --option gamma=[0.9,0.5]", "needs a matrix"),
        ("--algorithm bcq --option gamma=high", "takes a value such as"),
        ("--algorithm bcq --column rewards=x", "the nearest is 'reward'"),
        ("--algorithm bcq --action-low 0", "both the low and the high"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, flags, message):
    aim_log()
    with pytest.raises(UserError, match=message):
        command(f"train aim.csv --out run {flags}")
    assert not (tmp_path / "run").exists()


GRID = """
[[grid]]
algorithms = ["bc", "bcq", "discrete_bcq"]
updates = 10
evaluation_episodes = 2
options = { bc.hidden = [8], bcq.hidden = [8] }
data = { source = "aim.csv", time_limit = 5 }
fqe.updates = 10
"""


def test_a_matrix_on_logs_ranks_real_returns_and_never_estimates(tmp_path, without_workers, untraced):
    (tmp_path / "study").mkdir()
    aim_log("study/aim.csv")
    (tmp_path / "study/own.toml").write_text(f'seeds = [0]\n{GRID}{GRID}tasks = ["{AIM}"]')
    assert "FQE estimate" in command("run study/own.toml --out out --device cpu").stdout
    board = pd.read_csv("out/leaderboard.csv").set_index("task")
    assert board["fqe_estimate"].notna().all() and (board["seeds"] == 1).all() and len(board) == 4
    assert board.loc["none", ["rank", "return_mean", "discounted_return"]].isna().all(axis=None)
    assert board.loc[AIM, "rank"].tolist() == [1, 2] and board.loc[AIM, "discounted_return"].notna().all()
    command("report out out --out merged")
    assert (tmp_path / "merged/leaderboard.csv").read_text() == (tmp_path / "out/leaderboard.csv").read_text()

    def ids():
        return {run.id for run in plan_runs(load_matrix("study/own.toml"))}

    before, folder = ids(), next(tmp_path.glob("out/runs/none_logs_bc_*"))
    pd.read_csv("study/aim.csv").to_csv("study/aim.csv", sep=";", decimal=",")
    assert ids() == before and "estimate" in command(f"evaluate {folder} --updates 1").stdout
    pd.read_csv("study/aim.csv", sep=";", decimal=",").assign(reward=1).to_csv("study/aim.csv")
    assert not ids() & before
    with pytest.raises(UserError, match="has changed"):
        command(f"evaluate {folder} --updates 1")


@pytest.mark.parametrize("source", ['"parts/*.csv"', '["parts/a.csv", "parts/b.csv"]'])
def test_a_matrixs_files_lie_beside_it_and_not_in_the_working_folder(tmp_path, source):
    for path in ("study/parts/a.csv", "study/parts/b.csv", "parts/other.csv"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        aim_log(path)
    (tmp_path / "study/own.toml").write_text("seeds = [0]" + GRID.replace('"aim.csv"', source))
    assert len(plan_runs(load_matrix("study/own.toml"))[0].cell.dataset.read().rewards) == 1000


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("time_limit", "limit", "grid 1, data.limit: unknown key 'limit'; the nearest is 'time_limit'"),
        ('source = "aim.csv", ', "", "data.source: is missing"),
        ("fqe.updates = 10", "fqe.gamma = 1.0", "fqe.gamma: should be less than 1"),
        ("fqe.updates = 10", 'regimes = ["online"]', "the only regime is 'logs'"),
        ("fqe.updates = 10", "dataset_steps = 5", "leave `dataset_steps` out"),
        (
            'data = { source = "aim.csv", time_limit = 5 }',
            'tasks = ["none"]\nregimes = ["random"]',
            "need a .grid.data.",
        ),
    ],
)
def test_a_bad_matrix_on_logs_is_refused(tmp_path, old, new, message):
    (tmp_path / "own.toml").write_text("seeds = [0]" + GRID.replace(old, new))
    with pytest.raises(UserError, match=message):
        load_matrix("own.toml")
