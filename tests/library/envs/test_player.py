import pytest
import torch
from tensordict.nn import TensorDictModule
from torch.testing import assert_close

from offpath import envs
from offpath.envs.player import play_episodes


def make(name, count=20, **options):
    env = getattr(envs, name)(count, **({"depth": 4} if name == "SyntheticTree" else options))
    env.set_seed(0)
    return env


def real_steps(env, policy):
    rows = env.rollout(200, policy, break_when_all_done=True)
    done = rows["next", "done"].squeeze(-1).int()
    return rows[done.cumsum(1) == done].exclude("done", "terminated")


@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize("name", envs.__all__)
def test_it_gives_the_real_steps_of_a_rollout(name, scripted):
    env = make(name)
    choices, keys = env.action_spec.space.n, list(env.observation_spec.keys())
    policy = TensorDictModule(lambda *seen: (3 * seen[0] + 7 * seen[-1] + 1) % choices, keys, ["action"])
    expected = real_steps(env, env.solve if scripted else policy)
    assert_close(play_episodes(make(name), None if scripted else policy).to_dict(), expected.to_dict())


def test_the_policy_sees_the_running_envs_alone_and_finds_what_it_wrote():
    calls = []

    def policy(rows):
        calls.append(len(rows))
        own = torch.where(rows["is_init"][:, 0], torch.arange(len(rows)), rows.get("own", -1))
        clock = rows.get("clock", torch.zeros_like(own))
        # Env i reads for i steps, and then writes 4s, of which one is soon wrong.
        return rows.update(
            {"own": own, "next": {"clock": clock + 1}, "action": torch.where(clock < own, 1, 19)}
        )

    steps = play_episodes(make("Copy", 6, level=10), policy)
    episode = steps["next", "done"].flatten().roll(1).cumsum(0) - 1
    assert episode[steps["action"] == 1].bincount().tolist() == [0, 1, 2, 3, 4, 5]
    assert sum(calls) == len(steps)


@pytest.mark.parametrize(
    ("policy", "levels"),
    [(None, [2, 3, 3, 4]), (lambda rows: rows.set("action", 0 * rows["observation"]), [2] * 4)],
)
def test_the_curriculum_counts_each_episode_once(policy, levels):
    env, reached = make("Copy", 5), []
    for _ in levels:
        play_episodes(env, policy)
        reached.append(env.level)
    assert reached == levels


def test_a_policy_may_return_its_action_alone_and_reuse_the_tensor():
    buffer, clock = torch.zeros(3, dtype=torch.long), iter(range(4))

    def policy(rows):
        return rows.select().set("action", buffer.fill_(next(clock) % 2).masked_fill_(rows["done"][:, 0], 0))

    steps = play_episodes(make("SyntheticTree", 3), policy)
    assert steps["action"].tolist() == [0, 1, 0, 1] * 3
