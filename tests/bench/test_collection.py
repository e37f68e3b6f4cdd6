"""Fresh episodes, against TorchRL's rollouts and Gymnasium's own steps."""

from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch.testing import assert_close
from torchrl.envs import ExplorationType, set_exploration_type

from offpath import PCLLoss
from offpath_bench.evaluation.rollouts import greedy, greedy_returns
from offpath_bench.regimes.catalog import Mixture
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.behaviour import BehaviourPolicy
from offpath_bench.tasks.catalog import find_task, make_gym_env
from offpath_bench.tasks.collection import Episodes
from offpath_bench.tasks.envs import task_specs
from offpath_bench.tasks.episodes import play
from offpath_bench.tasks.steps import episode_lengths
from tests.bench.support import AIM, CPU

TASKS = ["Reverse", "CartPole-v1", AIM, "Hopper-v5"]


def loss_for(task):
    loss = PCLLoss.from_specs(*task_specs(task), hidden=[128], recurrent=True)
    for weight in loss.parameters():
        weight.data.normal_(0, 0.1)
    return loss


def played(episodes, seed, exploration=ExplorationType.RANDOM):
    torch.manual_seed(0)
    with set_exploration_type(exploration):
        return episodes.play(seed)


@pytest.mark.parametrize("name", TASKS)
def test_there_are_count_whole_episodes_with_the_entries_that_a_replay_keeps(name):
    task = find_task(name)
    observed, actions = task_specs(task)
    with closing(Episodes(task, BehaviourPolicy(actions, Mixture(1.0, 0.0)), 7, CPU)) as episodes:
        steps = played(episodes, 0)
    outcome = [("next", key) for key in (*observed, "reward", "done", "terminated")]
    assert set(steps.keys(True, True)) == {*observed, "action", *outcome}
    assert len(episode_lengths(steps)) == 7
    assert episode_lengths(steps).sum() == len(steps)


@pytest.mark.parametrize(("name", "count"), [("Reverse", 100), ("CartPole-v1", 9)])
def test_each_action_follows_from_its_own_episodes_past(name, count):
    task = find_task(name)
    loss, logged = loss_for(task), []
    note = TensorDictModule(lambda logits: logged.append(logits) or logits, ["logits"], ["logits"])
    steps = played(Episodes(task, TensorDictSequential(loss.policy(), note), count, CPU), 0)
    lengths = episode_lengths(steps)
    unrolled = loss._reader().read(steps, None).log_prob(loss.actor_network, "action")[1]["logits"]
    time = torch.cat([torch.arange(length) for length in lengths])
    assert lengths.min() < lengths.max()
    assert_close(logged, [unrolled[time == step] for step in range(lengths.max())], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", TASKS[1:])
def test_the_steps_are_gymnasiums(name):
    task = find_task(name)
    steps, env = played(Episodes(task, loss_for(task).policy(), 3, CPU), 5), make_gym_env(task)
    expected = []
    for number, actions in enumerate(steps["action"].split(episode_lengths(steps).tolist())):
        before, _ = env.reset(seed=stream_seed(5, number))
        for action in actions.numpy():
            after, reward, terminated, truncated, _ = env.step(action)
            expected.append(np.float32([*before, *after, reward, terminated, terminated or truncated]))
            before = after
    outcome = [steps["next", key] for key in ("observation", "reward", "terminated", "done")]
    assert np.array_equal(torch.cat([steps["observation"], *outcome], 1), expected)


@pytest.mark.parametrize("name", TASKS)
def test_a_call_depends_on_its_seed_and_not_on_earlier_calls(name):
    task = find_task(name)
    policy = loss_for(task).policy()
    used, new = (Episodes(task, policy, 6, CPU) for _ in range(2))
    other, steps = played(used, 1), played(used, 2)
    assert_close(steps.to_dict(), played(new, 2).to_dict(), atol=0, rtol=0)
    assert not torch.equal(other["observation"], steps["observation"])


def test_the_ambient_exploration_type_decides():
    task = find_task("SyntheticTree")
    episodes = Episodes(task, PCLLoss.from_specs(*task_specs(task)).policy(), 4, CPU)
    assert played(episodes, 0)["action"].any()
    assert not played(episodes, 0, ExplorationType.DETERMINISTIC)["action"].any()


def test_success_raises_the_level():
    echo = TensorDictModule(lambda symbol: 3 + 4 * symbol, ["observation"], ["action"])
    episodes = Episodes(find_task("Copy"), echo, 10, CPU)
    episodes.play(0)
    assert episodes.env.level == 3


@pytest.mark.parametrize("gamma", [0.5, torch.tensor([[0.5], [1.0]])])
def test_greedy_returns_are_those_of_torchrls_rollouts(gamma):
    task = find_task("Reverse")
    policy = TensorDictModule(lambda symbol: 3 + 4 * (symbol % 2), ["observation"], ["action"])
    with greedy(3):
        rewards = [each["next", "reward"][:, 0].double() for each in islice(play(task, policy, 3, 100), 120)]
    expected = torch.stack([(each * gamma ** torch.arange(len(each))).sum(-1) for each in rewards])
    assert_close(greedy_returns(task, policy, 120, 3, gamma), expected)
