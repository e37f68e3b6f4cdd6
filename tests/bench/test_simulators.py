from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.envs import check_env_specs

from offpath_bench.evaluation import rollouts
from offpath_bench.evaluation.rollouts import greedy_returns, returns
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.catalog import find_task, make_gym_env
from offpath_bench.tasks.envs import Position, make_env
from offpath_bench.tasks.episodes import CPU, play, run_to_the_end
from offpath_bench.tasks.simulators import GymnasiumSimulators, MujocoSimulators, make_simulators
from offpath_bench.tasks.states import STATE_KEY, restore, state_of
from tests.bench.support import LAKE

FAST = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5"]
SEEDS = [7, 3, 2**32 - 1, 3, 0, 11]


def limited(name, steps):
    return replace(find_task(name), time_limit=steps)


def scripted(task, scale=1.5):
    """Actions by episode and time. The first episode rests, so that it lasts; others go out of bounds."""
    shape = (len(SEEDS), task.time_limit, len(task.spaces.actions.low))
    actions = np.random.default_rng(0).uniform(-scale, scale, shape).astype(np.float32)
    actions[0] = 0
    return actions


def by_gymnasium(task, actions, states=None):
    """Each episode's (observation, reward, terminated, truncated, state), a step at a time."""
    env, episodes = make_gym_env(task), []
    for i, seed in enumerate(SEEDS):
        env.reset(seed=seed)
        if states is not None:
            restore(env, states[i])
        episodes.append(steps := [])
        while not (steps and any(steps[-1][2:4])):
            observation, *results, _ = env.step(actions[i, len(steps)])
            steps.append((np.float32(observation), *results, state_of(env)))
    return episodes


def by_simulators(simulators, actions, states=None):
    first, episodes = simulators.reset(SEEDS), [[] for _ in SEEDS]
    if states is not None:
        simulators.restore(states)

    def act(observations, ids):
        return torch.from_numpy(actions[ids.numpy(), len(episodes[ids[0]])])

    for ids, _, outcome in run_to_the_end(simulators, act, first):
        for i, *step in zip(ids, *outcome, simulators.states(ids), strict=True):
            episodes[i].append(tuple(step))
    return episodes


@pytest.mark.parametrize("name", FAST)
def test_a_stock_task_takes_the_fast_route(name):
    assert isinstance(make_simulators(find_task(name), 1), MujocoSimulators)


@pytest.mark.parametrize("name", FAST)
def test_a_reset_gives_gymnasiums_first_observation_and_state(name):
    simulators, env = make_simulators(find_task(name), len(SEEDS) + 1), make_gym_env(find_task(name))
    found = list(zip(simulators.reset(SEEDS), simulators.states(np.arange(len(SEEDS))), strict=True))
    np.testing.assert_equal(found, [(np.float32(env.reset(seed=seed)[0]), state_of(env)) for seed in SEEDS])


@pytest.mark.parametrize(
    ("name", "threads"), [*((name, n) for name in FAST for n in (1, 3)), ("Swimmer-v5", 1)]
)
def test_every_step_equals_gymnasiums_from_a_reset_and_from_a_restored_state(name, threads):
    task = limited(name, 40)
    simulators, actions = make_simulators(task, len(SEEDS), threads), scripted(task)
    expected = by_gymnasium(task, actions)
    np.testing.assert_equal(by_simulators(simulators, actions), expected)
    # An env that was stepped after its end would have moved on.
    np.testing.assert_equal(simulators.states(np.arange(len(SEEDS))), [steps[-1][-1] for steps in expected])
    states = np.array([steps[len(steps) // 2][-1] for steps in expected])
    np.testing.assert_equal(by_simulators(simulators, actions, states), by_gymnasium(task, actions, states))


@pytest.mark.parametrize("name", FAST[:2])
def test_those_steps_include_falls_at_different_times_and_the_time_limit(name):
    task = limited(name, 40)
    episodes = by_simulators(make_simulators(task, len(SEEDS)), scripted(task))
    assert len({len(steps) for steps in episodes if steps[-1][2]}) > 1
    assert episodes[0][-1][2:4] == (False, True)


@pytest.mark.parametrize("name", FAST)
def test_states_beyond_each_healthy_range_end_and_are_seen_as_in_gymnasium(name):
    task = limited(name, 2)
    simulators, actions = make_simulators(task, len(SEEDS)), scripted(task)
    simulators.reset(SEEDS)
    states = simulators.states(np.arange(len(SEEDS)))
    velocities = states.shape[1] // 3
    # High up, sunk, tilted either way, fast, and very fast.
    states[range(6), [1, 1, 2, 2, velocities, velocities]] += [1, -0.7, 1.2, -0.5, 50, -150]
    np.testing.assert_equal(by_simulators(simulators, actions, states), by_gymnasium(task, actions, states))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_diverged_policy_fares_as_in_gymnasium_and_leaves_no_log_file(threads, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = limited("Hopper-v5", 5)
    actions = scripted(task)
    actions[1:3], actions[4, 2] = np.nan, 1e15
    found = by_simulators(make_simulators(task, len(SEEDS), threads), actions)
    np.testing.assert_equal(found, by_gymnasium(task, actions))
    assert not list(tmp_path.iterdir())


def test_actions_of_the_wrong_width_are_not_broadcast():
    with pytest.raises(ValueError, match="shape"):
        returns(find_task("Hopper-v5"), lambda observations, ids: observations[:, :1], SEEDS)


@pytest.mark.parametrize(
    "change",
    [
        {"kwargs": {"terminate_when_unhealthy": False}},
        {
            "additional_wrappers": (
                gym.envs.registration.WrapperSpec("ClipAction", "gymnasium.wrappers:ClipAction", {}),
            )
        },
        {"entry_point": "gymnasium.envs.mujoco.swimmer_v5:SwimmerEnv"},
    ],
)
def test_a_changed_task_is_left_to_gymnasium(change, monkeypatch):
    task = find_task("Hopper-v5")
    monkeypatch.setitem(gym.registry, task.name, replace(gym.spec(task.name), **change))
    assert isinstance(make_simulators(task, 1), GymnasiumSimulators)


@pytest.mark.parametrize("restored", [False, True])
@pytest.mark.parametrize("name", ["Hopper-v5", "Pendulum-v1"])
def test_each_return_has_its_own_seed_actions_discount_and_start_across_waves(name, restored, monkeypatch):
    monkeypatch.setattr(rollouts, "BATCHED_WAVE", 4)
    monkeypatch.setattr(rollouts, "GYMNASIUM_WAVE", 4)
    task, gamma = limited(name, 30), torch.linspace(0.5, 1, len(SEEDS))
    actions, states, starts = scripted(task), None, None
    actions[:, 1:] = actions[:, 1:2]
    if restored:
        states = np.array([steps[2][-1] for steps in by_gymnasium(task, actions)])
        starts = TensorDict({STATE_KEY: states, "action": actions[:, 0]}, len(SEEDS))
    else:
        actions[:, 0] = actions[:, 1]
    found = returns(
        task, lambda _, ids: torch.from_numpy(actions[:, 1])[ids], SEEDS, gamma=gamma, starts=starts
    )
    expected = [
        sum(discount**time * step[1] for time, step in enumerate(steps))
        for discount, steps in zip(gamma.tolist(), by_gymnasium(task, actions, states), strict=True)
    ]
    assert found.tolist() == pytest.approx(expected, rel=1e-6)


def lean(rows):
    return rows.set("action", (rows["observation"][:, 2] > 0).long())


def test_played_episodes_are_gymnasiums_in_the_order_of_their_seeds():
    task = find_task("CartPole-v1")
    env, stream = make_gym_env(task), play(task, lean, seed=5, wave=3)
    for number in range(5):
        seen, expected, ended = env.reset(seed=stream_seed(5, number))[0], [], False
        while not ended:
            state, action = state_of(env), int(seen[2] > 0)
            following, reward, ended, _, _ = env.step(action)
            expected.append((seen, state, action, following, state_of(env), [reward], [ended]))
            seen = following
        episode, keys = next(stream), ["observation", STATE_KEY]
        keys += ["action", *(("next", key) for key in [*keys, "reward", "done"])]
        np.testing.assert_equal(list(zip(*(episode[key].numpy() for key in keys), strict=True)), expected)


def test_greedy_returns_are_those_of_the_played_episodes_for_each_discount():
    task = find_task("CartPole-v1")
    stream = play(task, lean, seed=5, wave=3)
    lengths = torch.tensor([len(next(stream)) for _ in range(3)], dtype=torch.float64)
    found = greedy_returns(task, lean, 3, 5, torch.tensor([[1.0], [0.5]]))
    torch.testing.assert_close(found, torch.stack([lengths, 2 - 2 * 0.5**lengths], 1))


@pytest.mark.parametrize("name", ["Hopper-v5", "CartPole-v1", LAKE])
def test_the_single_env_keeps_to_its_specs(name):
    check_env_specs(make_env(find_task(name), None, None, 0, CPU))


def test_the_single_env_plays_gymnasiums_episode_from_its_position():
    task = limited("Hopper-v5", 6)
    actions, position = scripted(task)[1], Position(seed=4, episode=2)
    position.actions = actions[:2].tolist()
    env, expected = make_gym_env(task), []
    env.reset(seed=stream_seed(4, 2))
    for action in actions:
        seen, reward, *ends, _ = env.step(action)
        expected.append((np.float32(seen), np.float32([reward]), *([end] for end in ends), state_of(env)))
    remaining = iter(torch.from_numpy(actions[2:]))
    policy = TensorDictModule(lambda _: next(remaining), ["observation"], ["action"])
    steps = make_env(task, policy, None, 0, CPU, position=position).rollout(9, policy)
    keys = ["observation", "reward", "terminated", "truncated", STATE_KEY]
    found = list(zip(*(steps["next", key].numpy() for key in keys), strict=True))
    np.testing.assert_equal(found, expected[2:])
