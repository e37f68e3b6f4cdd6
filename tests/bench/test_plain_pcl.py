"""The plain whole iteration does the work that ours does."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from offpath import EpisodeReplayBuffer, PCLLoss, UnifiedPCLLoss
from offpath.envs import Reverse
from offpath.envs.player import play_episodes
from offpath_bench.speed.plain_pcl import PlainOnlinePCL, PlainReverse
from offpath_bench.tasks.steps import episode_lengths
from tests.bench.support import CPU

LEVEL, COUNT = 4, 100


def plain_pcl(unified=False, capacity=250):
    plain = PlainOnlinePCL(LEVEL, COUNT, 8, capacity, unified, CPU)
    for weight in plain.parameters():
        weight.data.normal_(0, 0.5)
    # Writing seldom gives episodes of every length, up to the time limit.
    plain.policy.bias.data[[2, 3, 6, 7]] -= 1.5
    return plain


def collected(plain):
    """The plain episodes, and the steps that their actions make in our env."""
    first, second = (Reverse(COUNT, level=LEVEL) for _ in range(2))
    for env in (first, second):
        env.set_seed(0)
    first.reset()
    tapes = first._episodes
    episodes = plain.collect(PlainReverse(tapes["symbols"][:, 0, : LEVEL + 2], tapes["length"]))

    def replay(rows):
        script = rows.get("script", episodes[1])
        return rows.update({"action": script[:, 0], "script": script.roll(-1, 1)})

    return episodes, play_episodes(second, replay)


def test_its_env_follows_our_rules():
    (symbols, _, rewards, mask), steps = collected(plain_pcl())
    assert set(steps["next", "reward"][steps["next", "done"]].tolist()) >= {-1.0, -0.5}
    assert torch.equal(mask.sum(1), episode_lengths(steps))
    assert torch.equal(symbols[mask], torch.stack([steps["observation"], steps["previous_action"]], -1))
    expected = pad_sequence(list(steps["next", "reward"][:, 0].split(mask.sum(1).tolist())), True)
    assert torch.equal(rewards, expected)


def test_its_env_ends_an_episode_that_our_solver_completes():
    env = Reverse(1, level=LEVEL)
    steps = play_episodes(env, None)
    plain = PlainReverse(env._episodes["symbols"][:, 0], env._episodes["length"])
    rewards, ends = map(
        torch.stack, zip(*(plain.step(each) for each in steps["action"][:, None]), strict=True)
    )
    assert_close([rewards, ends], [steps["next", "reward"], steps["next", "done"]])


@pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss])
def test_its_losses_and_gradients_are_ours(kind):
    plain, env = plain_pcl(unified=kind is UnifiedPCLLoss), Reverse()
    loss = kind.from_specs(env.observation_spec, env.action_spec, hidden=[8], recurrent=True, reduction="sum")
    loss.make_value_estimator(gamma=plain.GAMMA)
    for ours, theirs in zip(loss.parameters(), plain.parameters(), strict=True):
        ours.data.copy_(theirs)
    episodes, steps = collected(plain)
    results = []
    for module, terms in ((loss, loss(steps)), (plain, plain(*episodes))):
        losses = [terms["loss_actor"], terms["loss_value"]]
        results.append([losses, torch.autograd.grad(sum(losses), list(module.parameters()))])
    assert_close(*results, atol=1e-3, rtol=1e-3)


def test_it_samples_actions_from_the_policy_that_it_trains(monkeypatch):
    plain, drawn, multinomial = plain_pcl(), [], torch.multinomial

    def noting(chances, count):
        actions = multinomial(chances, count)
        drawn.append(chances.gather(1, actions)[:, 0].log())
        return actions

    monkeypatch.setattr(torch, "multinomial", noting)
    (symbols, actions, _, mask), _ = collected(plain)
    assert_close(plain.evaluate(symbols, actions, mask)[0].T[mask.T], torch.cat(drawn))


def test_its_replay_has_our_priorities():
    plain, buffer = plain_pcl(), EpisodeReplayBuffer(250)
    for _ in range(2):
        episodes, steps = collected(plain)
        plain.store(episodes)
        buffer.extend(steps)
    assert_close(plain.chances(), buffer.sampler.probabilities(buffer.storage).float())


def test_an_iteration_takes_two_updates_and_evicts_from_a_full_replay():
    plain = plain_pcl(capacity=150)
    for _ in range(3):
        plain.iterate()
    assert plain.optimizer.state[plain.policy.bias]["step"] == 6
    assert torch.equal(plain.returns, plain.data[2].sum(1))
