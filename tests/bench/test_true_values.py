from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv
from tensordict import TensorDict

from offpath_bench.data.store import read_dataset
from offpath_bench.evaluation.rollouts import returns
from offpath_bench.regimes.catalog import UNIFORM
from offpath_bench.regimes.experts.catalog import find_expert
from offpath_bench.regimes.experts.network import load_expert
from offpath_bench.tasks.behaviour import BehaviourPolicy
from offpath_bench.tasks.catalog import find_task, make_gym_env
from offpath_bench.tasks.envs import task_specs
from offpath_bench.tasks.episodes import as_act, play
from offpath_bench.tasks.replaying import replays
from offpath_bench.tasks.states import restore
from tests.bench.support import AIM, SMALL, grid, prepared, small, trained


def true_values(task, policy, pairs, gamma, steps):
    return returns(
        replace(task, time_limit=steps), as_act(policy), [0] * len(pairs), gamma=gamma, starts=pairs
    )


def steps_of(task, regime, steps=200):
    run = prepared(grid("bc", task, regime, dataset_steps=steps, behaviour=SMALL), seed=0)
    return read_dataset(run.cell.dataset.folder).steps


@pytest.mark.parametrize(
    ("task", "regime"),
    [
        ("Hopper-v5", "imperfect"),
        ("Walker2d-v5", "final_buffer"),
        ("HalfCheetah-v5", "random"),
        ("Pendulum-v1", "concurrent"),
        ("CartPole-v1", "random"),
    ],
)
def test_a_restored_state_reproduces_the_stored_step(task, regime):
    steps, env = steps_of(task, regime), make_gym_env(find_task(task))
    for step in steps[torch.randperm(len(steps))].unbind(0):
        env.reset()
        restore(env, step["simulator_state"].numpy())
        observation, reward, terminated, _, _ = env.step(step["action"].numpy()[()])
        np.testing.assert_allclose(observation, step["next", "observation"], rtol=1e-5, atol=1e-5)
        assert reward == pytest.approx(step["next", "reward"].item(), abs=1e-5)
        assert terminated == step["next", "terminated"]


def test_the_experts_true_value_is_the_discounted_return_of_its_own_data():
    task, steps, starts = find_task("Hopper-v5"), steps_of("Hopper-v5", "imitation", 300), [0, 57, 200]
    values = true_values(task, load_expert(task, find_expert(task.name)), steps[starts], 0.9, 50)
    expected = [
        sum(0.9**k * steps["next", "reward"][start + k].item() for k in range(50)) for start in starts
    ]
    assert values.tolist() == pytest.approx(expected, rel=1e-3)


def test_the_stored_action_comes_first_and_a_fall_ends_the_sum():
    # At the track's right end and at rest, with the pole upright.
    state = torch.tensor([2.3999, 0, 0, 0], dtype=torch.float64).expand(150, 4)
    pairs = TensorDict(simulator_state=state, action=torch.arange(150) % 2, batch_size=150)

    def push_left(rows):
        return rows.set("action", torch.zeros(len(rows), dtype=torch.long))

    values = true_values(find_task("CartPole-v1"), push_left, pairs, 0.5, 3)
    assert values.tolist() == [1.75, 1.5] * 75


def test_a_critic_that_has_converged_agrees_with_the_true_value(tmp_path):
    options = {"hidden": [64, 64], "gamma": 0.5, "target_rate": 0.2, "learning_rate": 0.005}
    settings = {"updates": 500, "dataset_steps": 2000, "value_pairs": 50, "value_steps": 15, "evaluations": 1}
    result = trained(tmp_path, grid("bcq", "Pendulum-v1", "random", options, **settings)).result()
    assert result.true_value < -5
    assert result.value_estimate == pytest.approx(result.true_value, rel=0.05)


@pytest.mark.usefixtures("untraced")
def test_a_simulator_that_cannot_be_restored_gets_no_true_value(tmp_path):
    result = trained(tmp_path, grid("ddpg", AIM, "random")).result()
    assert result.status == "ok"
    assert result.true_value is None


class Hiding(InvertedPendulumEnv):
    """Depends on something that MuJoCo's state does not hold, or for "colour" on nothing."""

    def __init__(self, hides):
        super().__init__()
        self.hides = hides

    def reset_model(self):
        self.clock, self.goal = 0, self.np_random.uniform(1, 2)
        if self.hides == "model":
            self.model.opt.gravity[2] = -5 * self.goal
        self.model.geom_rgba[0, 0] = self.goal / 2
        return super().reset_model()

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.clock += 1
        reward += {"goal": self.goal / 100, "noise": self.np_random.normal()}.get(self.hides, 0)
        return observation, reward, terminated or (self.hides == "clock" and self.clock == 4), truncated, info


for hidden in ("model", "goal", "noise", "clock", "colour"):
    gym.register(f"Hiding-{hidden}-v0", Hiding, max_episode_steps=10, kwargs={"hides": hidden})


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize(("regime", "options"), [("random", SMALL), ("online", small("ddpg"))])
def test_a_task_whose_reset_changes_its_model_gets_an_estimate_and_no_true_value(tmp_path, regime, options):
    cell = grid("ddpg", "Hiding-model-v0", regime, options, updates=2, dataset_steps=20, evaluations=1)
    result = trained(tmp_path, cell).result()
    assert result.value_estimate is not None
    assert result.true_value is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((f"Hiding-{hidden}-v0", False) for hidden in ("model", "goal", "noise", "clock")),
        *((name, True) for name in ("Hiding-colour-v0", "Ant-v5", "Acrobot-v1", "MountainCarContinuous-v0")),
    ],
)
def test_a_restore_must_replay_the_tasks_steps(name, expected):
    task = replace(find_task(name), time_limit=30)
    steps = next(play(task, BehaviourPolicy(task_specs(task)[1], UNIFORM), 0, 1))
    assert replays(task, steps[:1], steps["next", "reward"].abs().max().item()) == expected


def test_a_stored_step_that_random_play_never_meets_must_replay_too():
    task, steps = find_task("Pendulum-v1"), steps_of("Pendulum-v1", "random", 5)
    steps["next", "reward"][3] += 10
    assert [replays(task, pairs, 16.0) for pairs in (steps[:3], steps)] == [True, False]
