"""Demonstrations without a reward can be cloned, and nothing else."""

from dataclasses import replace

import pandas as pd
import pytest

from offpath_bench.algorithms.registry import ALGORITHMS
from tests.bench.logs.encoded import DISCRETE, as_source, random_logs

pytestmark = pytest.mark.usefixtures("untraced")


@pytest.fixture(autouse=True)
def demonstrations(tmp_path):
    (tmp_path / "log.csv").touch()
    logs = random_logs(width=4, choices=2, masked=False, has_reward=False)
    with as_source(replace(logs, steps=replace(logs.steps, rewards=0 * logs.steps.rewards))):
        yield


def test_a_matrix_only_clones_and_reports_no_value(offpath_here, tmp_path):
    (tmp_path / "m.toml").write_text(
        f"seeds = [0]\n[[grid]]\nalgorithms = {DISCRETE}\nupdates = 2\ndata.source = 'log.csv'"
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
