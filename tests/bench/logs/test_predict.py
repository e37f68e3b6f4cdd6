"""What `predict` says beside the action."""

import numpy as np
import pandas as pd
import pytest

import offpath_bench as ob
from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.nearness import Nearness
from tests.bench.logs.toy_logs import BOUNDS, aiming, quickly

pytestmark = [pytest.mark.usefixtures("untraced"), pytest.mark.filterwarnings("ignore:assumed")]


def test_the_critics_value_is_that_of_the_chosen_action():
    generator = np.random.default_rng(0)
    size, action = generator.choice([100.0, 300.0], 400), generator.choice(["idle", "work"], 400)
    frame = pd.DataFrame(
        {"obs": size, "action": action, "reward": (action == "work") * size / 100, "terminated": True}
    )
    run = quickly(frame, "discrete_bcq", {"learning_rate": 0.05, "batch_size": 32}, updates=150)
    assert run.predict({"obs": [100.0, 300.0]})["critic_value"].tolist() == pytest.approx([1, 3], abs=0.1)


def test_a_folder_gives_the_same_values_as_memory(tmp_path):
    run = quickly(aiming(), "td3_bc", **BOUNDS)
    run.save(tmp_path / "run")
    assert (
        ob.load_run(tmp_path / "run").predict(aiming())["critic_value"].tolist()
        == run.predict(aiming())["critic_value"].tolist()
    )


@pytest.mark.parametrize("algorithm", ["bc", "bcq"])
def test_without_a_stored_critic_the_value_is_nan(tmp_path, algorithm):
    quickly(aiming(), algorithm, out=tmp_path / "run", **BOUNDS)
    if algorithm == "bcq":
        (tmp_path / "run" / "agent.npz").unlink()
    assert ob.load_run(tmp_path / "run").predict(aiming())["critic_value"].isna().all()


def with_wards(frame):
    wards = np.random.default_rng(len(frame)).choice(["a", "b", "c"], len(frame), p=[0.8, 0.18, 0.02])
    return frame.assign(obs_ward=wards, next_obs_ward=np.roll(wards, -1))


@pytest.mark.parametrize(
    ("change", "share"),
    [({}, 0), ({"obs_0": 9.0}, 1), ({"obs_2": 9.0}, 1)],
    ids=["alike", "shifted", "constant"],
)
def test_only_rows_unlike_the_data_are_far(change, share):
    columns = {"observation": "obs_*", "next_observation": "next_obs_*"}
    run = quickly(with_wards(aiming(200)), "bc", columns=columns, **BOUNDS)
    asked = with_wards(aiming(100, seed=1)).assign(**change)
    assert run.predict(asked)["far_from_data"].mean() == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("grouped", [False, True])
def test_new_episodes_are_near_though_the_rows_of_one_are_much_nearer(grouped):
    generator, rows = np.random.default_rng(0), np.arange(4000)
    own, new = (generator.normal(size=(200, 8)).repeat(20, 0).astype(np.float32) for _ in range(2))
    length, groups = (5, rows // 20) if grouped else (20, None)
    ends = rows % length == length - 1
    assert Nearness(Steps(own, rows, rows, ends, ends, groups=groups)).is_far(new, {}).mean() < 0.03


def test_a_folder_without_its_logs_still_answers(tmp_path):
    quickly(aiming(), "bc", out=tmp_path / "run", **BOUNDS)
    (tmp_path / "run" / "training_data.npz").unlink()
    with pytest.warns(UserWarning, match="far_from_data is unknown"):
        assert ob.load_run(tmp_path / "run").predict(aiming())["far_from_data"].isna().all()


def test_an_action_column_keeps_its_name():
    frame = aiming().rename(columns={"action": "critic_value"})
    run = quickly(frame, "bc", columns={"action": "critic_value"}, **BOUNDS)
    assert run.predict(frame).columns.tolist() == ["critic_value", "critic_value_", "far_from_data"]
