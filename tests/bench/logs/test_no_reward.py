"""Demonstrations without a reward can be cloned, and nothing else."""

import numpy as np
import pandas as pd
import pytest

from offpath_bench import fit, load_logs
from offpath_bench.algorithms.registry import ALGORITHMS
from tests.bench.logs.encoded import DISCRETE
from tests.bench.own_algorithms import cloner

pytestmark = pytest.mark.usefixtures("untraced")


@pytest.fixture(autouse=True)
def demonstrations(tmp_path):
    frame = pd.DataFrame({f"obs_{each}": np.linspace(-each, 1, 20) for each in range(4)})
    frame = frame.assign(action=np.arange(20) % 2, terminated=np.arange(20) % 5 == 4)
    frame.to_csv(tmp_path / "log.csv", index=False)


def test_a_matrix_only_clones_and_reports_no_value(offpath_here, tmp_path):
    (tmp_path / "m.toml").write_text(
        f"seeds = [0]\n[[grid]]\nalgorithms = {DISCRETE}\nupdates = 2\n"
        "data = { source = 'log.csv', discrete_actions = 2, columns = { reward = [] } }"
    )
    assert offpath_here("run", "m.toml", "--out", "out").returncode == 0
    runs = pd.read_csv(tmp_path / "out" / "runs.csv", index_col="algorithm")
    assert dict(runs["status"]) == {name: "ok" if ALGORITHMS[name].clones else "skipped" for name in DISCRETE}
    assert runs.loc["dqn", "reason"] == "dqn needs a reward, and the logs have none; clone them with bc"
    assert runs[["fqe_estimate", "data_return", "data_discounted_return"]].isna().all(axis=None)


def test_a_clone_is_scored_in_a_task_but_not_estimated(offpath_here):
    flags = "--algorithm", "bc", "--updates", 2, "--task", "CartPole-v1", "--out", "run"
    printed = offpath_here("train", "log.csv", *flags).stdout
    assert "Return on CartPole-v1" in printed
    assert "the data's" not in printed
    assert "have no reward, so there is no value to estimate" in offpath_here("evaluate", "run").stderr


def test_fit_clones_what_load_logs_returns():
    logs = load_logs(
        {"obs": np.eye(3), "action": np.full((3, 1), 0.5), "done": np.ones(3)},
        columns={"reward": []},
        action_low=0,
        action_high=1,
    )
    assert fit(cloner(), logs, updates=1).terms(0)["wanted"] == 0.5
