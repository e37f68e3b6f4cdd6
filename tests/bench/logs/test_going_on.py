"""A run that starts from another."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import offpath_bench as ob
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.matrix.single_run import plan_run
from offpath_bench.runs.in_memory import train_in_memory
from offpath_bench.support.errors import UserError
from tests.bench.logs.toy_logs import BOUNDS, aiming, choosing, files_in, identity, interrupting, quickly
from tests.bench.own_algorithms import build, cloner
from tests.bench.support import AIM, CPU, SMALL, EachUpdate, quiet

pytestmark = [pytest.mark.usefixtures("untraced"), pytest.mark.filterwarnings("ignore:assumed")]
FROZEN = {"learning_rate": 1e-12, "actor_learning_rate": 1e-12, "target_rate": 1e-12}
OFFLINE = [name for name, each in ALGORITHMS.items() if each.offline]


def frozen(algorithm):
    return {name: rate for name, rate in FROZEN.items() if name in ALGORITHMS[algorithm].options.model_fields}


def logs_for(algorithm, **settings):
    return (aiming if "continuous" in ALGORITHMS[algorithm].paper else choosing)(**settings)


def online(start, steps=20, **settings):
    return ob.train(start=start, online_steps=steps, **{"task": AIM, "device": "cpu"} | settings)


@pytest.fixture
def first():
    return quickly(aiming(), "bcq", **BOUNDS)


@pytest.mark.parametrize("algorithm", OFFLINE)
def test_at_a_tiny_rate_all_weights_and_normalisers_stay_the_first_runs(algorithm):
    first = quickly(logs_for(algorithm), algorithm, updates=3)
    second = quickly(logs_for(algorithm, shift=3.0), start=first, options=frozen(algorithm), updates=1)
    own, theirs = (each._contents.policy_weights | each._contents.agent_weights for each in (second, first))
    torch.testing.assert_close(own, theirs, atol=1e-7, rtol=0)


def test_a_changed_coefficient_takes_effect(first):
    gamma = EachUpdate(lambda training: training.members[0].agent.loss.value_estimator.gamma.item())
    quickly(start=first, options={"gamma": 0.5}, callbacks=[gamma])
    assert gamma.seen[0] == 0.5


@pytest.fixture
def temperature(monkeypatch):
    """Records IQL's, for which the toy task counts as locomotion."""
    scaling = replace(ALGORITHMS["iql"], uses_return_range=lambda task: task.name == AIM)
    monkeypatch.setitem(ALGORITHMS, "iql", scaling)
    return EachUpdate(lambda training: float(training.members[0].agent.loss.temperature))


@pytest.mark.parametrize("tasks", [(None, AIM), (AIM, AIM), (AIM, None)])
def test_iql_keeps_its_temperature_in_another_task_and_on_other_logs(temperature, tasks, tmp_path):
    settings = {"updates": 1, "callbacks": [temperature], **BOUNDS}
    quickly(aiming(), "iql", task=tasks[0], out=tmp_path / "a", **settings)
    quickly(aiming(seed=1), start=tmp_path / "a", task=tasks[1], out=tmp_path / "b", **settings)
    quickly(aiming(seed=2), start=tmp_path / "b", task=tasks[1], **settings)
    assert temperature.seen == temperature.seen[:1] * 3


def test_iql_with_a_reward_unit_is_not_scaled_by_the_returns(temperature):
    read = ob.load_logs(aiming(), task=AIM)._read
    run = plan_run(read.recipe, "iql", SMALL, 1, 0)
    run = replace(run, cell=replace(run.cell, reward_unit=0.5))
    train_in_memory([run], read.logs.steps, CPU, quiet, callbacks=[temperature])
    assert temperature.seen == [3]


def test_a_task_of_ones_own_is_dropped_with_a_warning():
    first = quickly(aiming(), "bc", task=AIM)
    with pytest.warns(UserWarning, match="give --task"):
        assert "return_mean" not in quickly(start=first).curve


def test_new_logs_are_standardised_as_the_first_were(first):
    means = EachUpdate(lambda training: training.batch()["observation"][:, 0].mean().item())
    quickly(aiming(shift=170.0), start=first, callbacks=[means])
    assert np.mean(means.seen) == pytest.approx(170 / aiming()["obs_0"].std(), rel=0.02)


def test_more_updates_draw_other_batches():
    looks = [EachUpdate(lambda training: training.batch()["action"].tolist()) for _ in range(2)]
    quickly(start=quickly(aiming(), "bc", callbacks=looks[:1]), callbacks=looks[1:])
    assert looks[0].seen != looks[1].seen


def test_new_logs_take_the_first_runs_reading_and_labels():
    frame = (
        choosing().rename(columns={"action": "offer"}).replace({"offer": {0: "call", 1: "mail", 2: "wait"}})
    )
    first = quickly(frame, "discrete_bcq", columns={"action": "offer"}, discrete_actions=3)
    second = quickly(frame.assign(offer="wait"), start=first)
    assert set(second._contents.steps().actions) == {2}


@pytest.mark.parametrize(
    ("labels", "load"), [([-1, 0, 1], False), ([-1, 0, 1], True), (["down", "hold", "up"], False)]
)
def test_new_logs_that_lack_an_action_keep_their_masks(labels, load):
    frame, columns = choosing().assign(ok_down=1, ok_hold=1, ok_up=1), {"action_mask": "ok_*"}
    first = quickly(frame.assign(action=np.take(labels, frame["action"])), "discrete_bcq", columns=columns)
    new = frame.assign(action=labels[1], ok_up=0)
    second = quickly(ob.load_logs(new, columns=columns) if load else new, start=first)
    assert second._contents.steps().action_masks.tolist() == [[True, True, False]] * len(new)


@pytest.mark.parametrize("reading", [{"reward_scale": -1, "ends": "terminal"}, {"categorical": "obs_2"}])
def test_loaded_logs_take_the_first_runs_reading(reading):
    """float32 would merge the two ids."""
    frame = aiming().drop(columns=["truncated", "next_obs_0", "next_obs_1", "next_obs_2"])
    frame = frame.assign(episode=frame.index // 5, obs_2=2**24 + frame.index % 2)
    first = quickly(frame, "bc", **reading)
    second = quickly(ob.load_logs(frame), start=first)
    assert second._contents.steps().sha256 == first._contents.steps().sha256


def test_an_option_of_load_logs_overrides_the_first_reading_even_with_its_default():
    first = quickly(aiming(), "bc", reward_scale=2.0, ends="cut")
    with pytest.warns(UserWarning, match="reward_scale of 1"):
        second = quickly(ob.load_logs(aiming(), reward_scale=1), start=first)
    assert second._contents.steps().rewards == pytest.approx(aiming()["reward"])


def test_loaded_logs_whose_source_changed_are_not_read_again_in_silence(tmp_path):
    aiming().to_csv(tmp_path / "logs.csv", index=False)
    logs = ob.load_logs(tmp_path / "logs.csv")
    aiming(seed=1).to_csv(tmp_path / "logs.csv", index=False)
    with pytest.raises(UserError, match="no longer as they were loaded"):
        quickly(logs, start=quickly(aiming(), "bc", reward_scale=2.0))


def test_the_first_run_stays_as_it_was_in_memory(first):
    before = identity(first), first.predict(aiming()).to_dict()
    online(first)
    assert (identity(first), first.predict(aiming()).to_dict()) == before


def test_the_command_goes_on_as_python_does_and_leaves_the_first_folder_alone(offpath_here, tmp_path):
    first = quickly(aiming(), "bcq", out=tmp_path / "first", reward_scale=2.0, **BOUNDS)
    before = files_in(tmp_path / "first")
    aiming(seed=1).to_csv(tmp_path / "more.csv", index=False)
    offpath_here("train", "more.csv", "--from", "first", "--out", "second", "--updates", 5, "--device", "cpu")
    assert files_in(tmp_path / "first") == before
    shutil.rmtree(tmp_path / "first")
    assert identity(ob.load_run(tmp_path / "second")) == identity(quickly(aiming(seed=1), start=first))


def test_a_flag_overrides_the_first_reading_even_with_its_default(offpath_here, tmp_path):
    quickly(aiming(), "bc", out=tmp_path / "first", reward_scale=2.0, **BOUNDS)
    aiming().to_csv(tmp_path / "more.csv", index=False)
    offpath_here(
        "train", "more.csv", "--from", "first", "--out", "second", "--updates", 1, "--reward-scale", 1
    )
    assert ob.load_run(tmp_path / "second")._contents.steps().rewards == pytest.approx(aiming()["reward"])


def test_a_folder_with_only_a_policy_goes_on_with_a_warning_and_targets_that_match(tmp_path):
    first = quickly(aiming(), "dqn", out=tmp_path / "first", **BOUNDS)
    (tmp_path / "first" / "agent.npz").unlink()
    with pytest.warns(UserWarning, match="kept only its policy"):
        second = quickly(start=tmp_path / "first", options=frozen("dqn"))
    weights = first._contents.agent_weights
    targets = {name: each for name, each in second._contents.agent_weights.items() if "target_" in name}
    sources = [each for name, each in weights.items() if "target_" not in name and name.endswith("weight")]
    torch.testing.assert_close([each for name, each in targets.items() if name.endswith("weight")], sources)


def test_a_folder_of_ones_own_algorithm_needs_its_builder(tmp_path):
    quickly(aiming(), build, {"weight": 1.0}, out=tmp_path / "first", **BOUNDS)
    with pytest.raises(UserError, match="give that builder"):
        quickly(start=tmp_path / "first")
    assert quickly(algorithm=build, start=tmp_path / "first")._contents.result.status == "ok"


def test_a_builder_with_other_shapes_is_refused():
    first = quickly(aiming(), lambda context: cloner(), **BOUNDS)
    with pytest.raises(UserError, match=r"was \(1, 3\), and is \(1, 4\)"):
        quickly(algorithm=lambda context: cloner(width=4), start=first)


@pytest.mark.parametrize("algorithm", ["bcq", "rebrac", "iql"])
def test_online_batches_hold_old_and_new_steps_that_are_standardised_alike(algorithm):
    """The logs' constant column is 5, and the task's is 7."""
    first = quickly(aiming().assign(obs_2=5.0, next_obs_2=5.0), algorithm)
    looks = EachUpdate(
        lambda training: [
            training.batch()[key][:, 2].tolist() for key in ("observation", ("next", "observation"))
        ]
    )
    online(first, callbacks=[looks])
    assert looks.seen == [[[2] * 4 + [0] * 4] * 2] * 20


def test_online_rewards_are_scaled_like_the_logs():
    halved = quickly(aiming(), "bcq", reward_scale=0.5, **BOUNDS)
    ratio = EachUpdate(
        lambda training: (
            training.batch()["next", "reward"][0] / training.members[0].source.buffer[:]["next", "reward"]
        )
    )
    with pytest.warns(UserWarning, match="multiplied by 0.5"):
        online(halved, 1, callbacks=[ratio])
    assert 0.5 in ratio.seen[0]


def test_online_steps_improve_on_logs_that_cannot_teach_the_task():
    """Their action is always 1, and the targets lie between 2 and 8."""
    frame = aiming().assign(action=1.0, reward=lambda rows: -(((rows["obs_0"] + 4) / 5) ** 2))
    options = {
        "hidden": [32, 32],
        "batch_size": 64,
        "gamma": 0.0,
        "learning_rate": 0.01,
        "critic_weight_decay": 0.0,
    }
    first = quickly(frame, "ddpg", options, task=AIM, updates=50)
    second = online(first, 250, options={"actor_learning_rate": 0.003, "exploration_noise": 0.5})
    assert first.curve["return_mean"].iloc[-1] < -0.5 < -0.15 < second.curve["return_mean"].iloc[-1]


def test_discrete_actions_go_on_online():
    rows = np.random.default_rng(0).normal(size=(100, 4))
    frame = pd.DataFrame(rows).add_prefix("obs_").assign(action=[0, 1] * 50, reward=1.0, terminated=True)
    assert online(quickly(frame, "discrete_cql"), task="CartPole-v1").curve["env_steps"].iloc[-1] == 20


def test_an_online_run_resumes_to_the_same_digits(first, tmp_path):
    settings = {"out": tmp_path / "run", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        online(first, 30, callbacks=[interrupting(at=15)], **settings)
    counting = EachUpdate(lambda training: training.done)
    resumed = online(first, 30, callbacks=[counting], **settings)
    assert counting.seen[0] == 11
    assert identity(resumed) == identity(online(first, 30))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "iql"}, "trained by bcq, so iql cannot"),
        ({"options": {"hidden": [8]}}, r"hidden cannot change.*\[16\]"),
        ({"task": "CartPole-v1"}, "CartPole-v1 has observations of 4"),
        ({"task": "Pendulum-v1"}, "wider than Pendulum-v1's"),
        ({"online_steps": 10}, "needs a task"),
        ({"online_steps": -1}, "online_steps must be"),
        ({"online_steps": 10, "updates": 3}, "one update"),
        ({"reward_scale": 2.0}, "nothing to read"),
        ({"logs": aiming().drop(columns=["obs_2", "next_obs_2"])}, "lack its observation columns"),
        ({"start": None, "online_steps": 10}, "go on from a finished run"),
        ({"start": 3}, "a run is what train"),
    ],
)
def test_what_cannot_go_on_is_named(first, settings, message):
    with pytest.raises(UserError, match=message):
        ob.train(**{"start": first} | settings)


@pytest.mark.parametrize(
    ("algorithm", "reading", "message"),
    [
        ("bc", {}, "only imitates"),
        ("anchored_pcl", {}, "from paths"),
        ("bcq", {"categorical": "obs_2"}, "encodes"),
    ],
)
def test_what_cannot_go_online_is_named(algorithm, reading, message):
    first = quickly(aiming(), algorithm, updates=1, **reading)
    with pytest.raises(UserError, match=message):
        online(first)


def test_masks_go_on_offline_but_not_online():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 4))).add_prefix("obs_")
    frame = rows.assign(action=[0, 1] * 50, can_0=True, can_1=[False, True] * 50, reward=1.0, terminated=True)
    second = quickly(frame, start=quickly(frame, "discrete_bcq", columns={"action_mask": "can_*"}))
    with pytest.raises(UserError, match="action masks"):
        online(second, task="CartPole-v1")
