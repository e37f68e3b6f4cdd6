"""Tasks whose actions are not float32."""

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from offpath_bench.evaluation.rollouts import greedy_returns
from offpath_bench.regimes.experts.ppo import PPO, Recipe
from offpath_bench.tasks.catalog import find_task
from offpath_bench.tasks.rounding import Rounding
from tests.bench.support import SMALL, batches, grid, member_of, prepared, small, trained
from tests.library.support import assert_frequencies

BOXES = {
    "Whole-v0": Box(-1, 2, (1,), np.int64),
    "Bytes-v0": Box(0, 255, (1,), np.uint8),
    "Tenth-v0": Box(-0.1, 0.1, (1,), np.float64),
    "Double-v0": Box(-1, 1, (1,), np.float64),
}


class Echo(gym.Env):
    """Takes the members of its box alone, and shows the last one as its observation and its reward."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, box):
        self.action_space = BOXES[box]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        assert self.action_space.contains(action), repr(action)
        return np.float32(action), float(action[0]), False, False, {}


for name in BOXES:
    gym.register(name, Echo, max_episode_steps=4, kwargs={"box": name})


@pytest.mark.parametrize(
    ("name", "action", "taken"),
    [
        ("Whole-v0", 1.47, 1),
        ("Whole-v0", 1.53, 2),
        ("Whole-v0", -0.7, -1),
        ("Bytes-v0", -0.6, 0),
        ("Bytes-v0", 255.6, 255),
        ("Tenth-v0", 0.1, 0.1),
        ("Tenth-v0", -0.1, -0.1),
    ],
)
def test_evaluation_takes_the_nearest_member(name, action, taken):
    def policy(rows):
        return rows.set("action", torch.full((len(rows), 1), action))

    assert greedy_returns(find_task(name), policy, 2, 0).tolist() == pytest.approx([4 * taken] * 2)


@pytest.mark.parametrize(
    "box", [Box(0, 2**63 - 1, (1,), np.int64), Box(0, 1, (1,), bool), Box(0.1, 0.7, (1,), np.float16)]
)
def test_the_far_ends_of_any_dtype_are_members(box):
    assert all(map(box.contains, Rounding.of(box)(np.float32([[-1e30], [1e30]]))))


def test_only_a_task_whose_actions_are_rounded_has_new_ids():
    assert [find_task(name).revision for name in ("Whole-v0", "Tenth-v0", "Double-v0")] == [2, 2, 1]


@pytest.mark.parametrize("name", ["Whole-v0", "Tenth-v0"])
class TestCollection:
    def test_the_replay_holds_the_actions_that_were_taken(self, name):
        member = member_of(grid("ddpg", name, "online", small("ddpg") | {"exploration_noise": 2.0}))
        next(batches(member))
        steps = member.source.buffer[:]
        assert steps["action"].equal(steps["next", "observation"])

    @pytest.mark.usefixtures("untraced")
    @pytest.mark.parametrize("regime", ["random", "final_buffer"])
    def test_made_data_holds_them_in_the_tasks_dtype(self, name, regime):
        cell = grid("bc", name, regime, dataset_steps=40, behaviour=SMALL)
        steps = member_of(cell).dataset.steps
        stored = minari.MinariDataset(prepared(cell, 0).cell.dataset.folder / "data")
        assert steps["action"].equal(steps["next", "observation"])
        assert all(BOXES[name].contains(action) for episode in stored for action in episode.actions)

    @pytest.mark.usefixtures("untraced")
    @pytest.mark.parametrize(
        ("algorithm", "regime"), [("pcl", "online"), ("trust_pcl", "online"), ("bcq", "random")]
    )
    def test_a_run_hands_over_members_alone(self, tmp_path, name, algorithm, regime):
        cell = grid(algorithm, name, regime, updates=2, dataset_steps=20, evaluations=1)
        assert trained(tmp_path, cell).result().status == "ok"

    def test_an_expert_trains(self, name):
        ppo = PPO(
            find_task(name), Recipe(stages=1, iterations_per_stage=1, envs=2, steps_per_env=8, epochs=1), 0
        )
        ppo.train_stage(0)
        assert ppo.moments["observation"].count == pytest.approx(16, abs=0.01)


def test_random_data_is_uniform_over_whole_numbers():
    actions = member_of(grid("bc", "Whole-v0", "random", dataset_steps=400)).dataset.steps["action"]
    assert_frequencies((actions.flatten().long() + 1).bincount(), torch.full((4,), 0.25))
