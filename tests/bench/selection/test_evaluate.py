"""`evaluate`, in Python and as a command."""

import json
import random
import signal

import numpy as np
import pandas as pd
import pytest
import torch

import offpath_bench as ob
from tests.bench.logs.toy_logs import BOUNDS, aiming, choosing, quickly
from tests.bench.selection.toys import WARD_FLAGS, WARDS, right_dose, wards
from tests.bench.support import AIM

pytestmark = pytest.mark.usefixtures("untraced")


def verdict(*arguments, updates=100, **settings):
    return ob.evaluate(*arguments, gamma=1, updates=updates, **settings).iloc[0]


@pytest.fixture
def run():
    return quickly(ob.load_logs(wards(), **WARDS), "discrete_bcq")


def test_a_rule_in_the_users_columns_and_labels_is_judged_in_the_users_units():
    found = verdict(right_dose, wards(), **WARDS)
    assert found["verdict"] == "better"
    assert found["gain"] == pytest.approx(1000, rel=0.1)


def test_a_harmful_rule_is_worse():
    assert (
        verdict(lambda rows: rows["ward"].map({"icu": "low", "surgery": "high"}), wards(), **WARDS)["verdict"]
        == "worse"
    )


def test_a_rule_that_does_what_the_logger_never_did_there_is_unsupported():
    frame = wards()
    frame.loc[frame["ward"] == "icu", "dose"] = "low"
    assert verdict(right_dose, frame, updates=1, **WARDS)["verdict"] == "unsupported"


def test_amounts_outside_the_logged_ones_are_unsupported():
    assert (
        verdict(lambda rows: np.full(len(rows), 30.0), aiming(), updates=1, **BOUNDS)["verdict"]
        == "unsupported"
    )


def ruled(action):
    """The logger follows a rule on one of ten columns, which also decides the reward."""
    states = np.random.default_rng(0).normal(size=(2000, 10))
    return {
        "obs": states,
        "action": action(states[:, 0]),
        "reward": states[:, 0],
        "terminated": np.ones(2000),
    }


def test_other_choices_than_a_fixed_rules_are_unsupported():
    logs = ruled(lambda column: (column > 0).astype(int))
    assert verdict(lambda rows: [1] * len(rows), logs, discrete_actions=2)["verdict"] == "unsupported"


def test_other_amounts_than_a_fixed_rules_are_unsupported():
    logs, bounds = ruled(lambda column: np.tanh(column / 2)), {"action_low": -1, "action_high": 1}
    found = verdict(lambda rows: np.tanh(rows.iloc[:, 0] / 2) + 0.2, logs, updates=200, **bounds)
    assert found["verdict"] == "unsupported"


def test_an_untried_first_action_is_unsupported_however_long_the_episode():
    step = np.arange(2000) % 20
    action = np.random.default_rng(0).integers(2, size=2000) * (step > 0)
    logs = {
        "obs": step,
        "action": action,
        "reward": np.ones(2000),
        "truncated": step == 19,
        "next_obs": step + 1,
    }
    found = verdict(
        lambda rows: [1] * len(rows), logs, updates=1, discrete_actions=2, layout="steps", categorical=["obs"]
    )
    assert found["verdict"] == "unsupported"


@pytest.mark.parametrize("episodes", [1, 6])
def test_too_few_episodes_are_undecided(episodes):
    logs = ob.load_logs(wards(episodes), **WARDS)
    assert (
        verdict(lambda rows: [logs.summary["action_labels"][0][0]] * len(rows), logs)["verdict"]
        == "undecided"
    )


def test_undeclared_whole_numbers_are_taken_for_choices_with_a_warning():
    with pytest.warns(UserWarning) as caught:
        found = ob.evaluate(lambda rows: [1] * len(rows), choosing(), updates=1)
    assert len(found) == 3
    assert any("if they are amounts" in str(each.message) for each in caught)


def test_a_run_is_judged_on_its_training_episodes_and_told_so(run):
    assert verdict(run, updates=1)["judged_on"] == "training"


def test_its_own_logs_are_known_when_they_are_passed_again(run):
    assert verdict(run, wards(), updates=1)["judged_on"] == "training"


def test_new_logs_are_read_as_the_runs_were_and_old_episodes_are_left_out(run):
    new = wards(40, seed=1)
    grown = pd.concat([wards(), new.assign(episode=new["episode"] + 1000)])
    with pytest.warns(UserWarning, match="300 of the 340 episodes"):
        found = verdict(run, grown, updates=1)
    assert found[["judged_on", "episodes"]].tolist() == ["new", 40]
    assert found["logger_value"] == pytest.approx(-new["cost"].sum() / 40)


def test_a_run_that_went_on_remembers_the_first_runs_episodes(run):
    later = ob.train(wards(40, seed=1), start=run, updates=1)
    assert verdict(later, wards(), updates=1)["judged_on"] == "training"


def test_the_callers_process_and_folder_are_left_as_they_were(run, tmp_path, monkeypatch):
    def state():
        streams = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return streams, torch.get_num_threads(), signal.getsignal(signal.SIGTERM), list(tmp_path.iterdir())

    monkeypatch.chdir(tmp_path)
    before = state()
    with torch.no_grad():
        verdict(run, updates=2)
    assert state() == before


def test_with_a_task_the_return_is_measured():
    found = ob.evaluate(quickly(aiming(), "bc", **BOUNDS), task=AIM, episodes=3)
    assert found[["estimator", "episodes"]].values.tolist() == [["rollouts", 3]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 1.5}, "gamma: should be less than or equal to 1"),
        ({"horizon": 0}, "horizon: should be greater"),
        ({}, "a function is judged on logs"),
        ({"ends": "cut"}, "ends says how to read logs"),
        ({"task": AIM, "horizon": 3}, "neither logs nor a horizon"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ob.evaluate(right_dose, **settings)


def test_the_commands_json_has_the_old_keys_and_the_functions_figures(offpath_here, tmp_path):
    wards().to_csv(tmp_path / "old.csv", index=False)
    wards(40, seed=1).to_csv(tmp_path / "new.csv", index=False)
    offpath_here("train", "old.csv", *WARD_FLAGS, "--algorithm", "bc", "--updates", 1, "--out", "run")
    done = offpath_here("evaluate", "run", "--logs", "new.csv", "--gamma", 1, "--updates", 2, "--json")
    found, row = (
        json.loads(done.stdout, parse_constant=pytest.fail),
        verdict(tmp_path / "run", tmp_path / "new.csv", updates=2),
    )
    names = ["value", "value_low", "value_high", "logger_value", "gain", "gain_low", "gain_high", "verdict"]
    assert [found[name] for name in names] == row[names].tolist()
    assert (found["method"], found["start_states"]) == ("fqe", 40)
    assert found["data_discounted_return"] == pytest.approx(found["logger_value"])
