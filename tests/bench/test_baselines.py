"""The baselines' losses against slow loops written from their papers."""

import math
from itertools import pairwise, product

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.envs import ExplorationType, set_exploration_type

from offpath_bench.tasks.steps import episode_lengths
from tests.bench.support import (
    AIM,
    DEVICES,
    SMALL,
    EachUpdate,
    batches,
    fitted,
    grid,
    member_of,
    members_of,
    planned,
    small,
    weights_of,
)


def agent_and_batch(algorithm, task, regime, **options):
    member = member_of(grid(algorithm, task, regime, small(algorithm) | options))
    return member.agent, next(batches(member))


def unrolled(network, episode, key):
    """A recurrent network's outputs, one step at a time."""
    outputs, state = [], {}
    for number, step in enumerate(episode.select("observation", "previous_action").unbind(0)):
        step = network(step.update(state).set("is_init", torch.tensor([number == 0])))
        outputs.append(step[key])
        state = step["next"].to_dict()
    return torch.stack(outputs)


def episodes_of(batch):
    return batch.split(episode_lengths(batch).tolist())


def test_a2c_is_the_d_step_actor_critic_with_an_entropy_bonus():
    agent, batch = agent_and_batch("a2c", "Copy", "online", path_length=2, temperature=0.3, critic_coeff=0.7)
    expected = 0
    for episode in episodes_of(batch):
        with set_exploration_type(ExplorationType.DETERMINISTIC):
            policy = torch.distributions.Categorical(logits=unrolled(agent.policy, episode.copy(), "logits"))
        values, rewards = (
            unrolled(agent.loss.critic_network, episode, "state_value")[:, 0],
            episode["next", "reward"],
        )
        for t in range(len(episode)):
            target = sum(0.9**j * reward for j, reward in enumerate(rewards[t : t + 2, 0]))
            advantage = target + (0.81 * values[t + 2].detach() if t + 2 < len(episode) else 0) - values[t]
            expected -= advantage.detach() * policy.log_prob(episode["action"])[t] + 0.3 * policy.entropy()[t]
            expected += 0.7 * advantage**2 / 2
    total = sum(term for name, term in agent.loss(batch).items() if name.startswith("loss"))
    weights = list(agent.loss.parameters())
    assert episode_lengths(batch).max() > 2
    assert_close(
        torch.autograd.grad(total, weights), torch.autograd.grad(expected, weights), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("double", [False, True])
def test_recurrent_dqn_unrolls_each_network_on_each_episode(double):
    agent, batch = agent_and_batch("dqn", "Copy", "online", double=double, epsilon=1.0, batch_size=30)
    loss, expected = agent.loss, 0
    loss.target_value_network_params.data.apply_(torch.randn_like)
    batch["priority_weight"] = torch.rand(len(batch))
    for episode in episodes_of(batch):
        online = unrolled(agent.policy, episode, "action_value")
        with loss.target_value_network_params.to_module(agent.policy, preserve_module_state=False):
            lagged = unrolled(agent.policy, episode, "action_value")
        for t, step in enumerate(episode.unbind(0)):
            after = (
                lagged[t + 1, (online if double else lagged)[t + 1].argmax()] if t + 1 < len(episode) else 0
            )
            error = step["next", "reward"][0] + 0.9 * after - online[t, step["action"]]
            expected += step["priority_weight"] * error**2 / 2
    assert_close(loss(batch)["loss"], expected)


@pytest.mark.parametrize("device", DEVICES)
def test_recurrent_dqns_target_follows_its_policy(device):
    # On a GPU, an LSTM moves its weights to new memory whenever the target's are swapped in or out.
    (member,) = members_of(grid("dqn", "Copy", "online", SMALL | {"target_period": 4}), device=device)
    initial = weights_of(member.agent.policy)
    fitted([member], 8)
    final = weights_of(member.agent.policy)
    target = member.agent.loss.target_value_network_params.data.cpu()
    assert_close(list(target.values(True, True)), list(TensorDict(final).values(True, True)))
    assert (TensorDict(final) != TensorDict(initial)).any()


def test_binned_dqn_regresses_every_dimension_to_the_mean_of_the_maxima():
    agent, batch = agent_and_batch("dqn", "Hopper-v5", "random", batch_size=60)
    loss, expected = agent.loss, 0
    loss.target_value_network_params.data.apply_(torch.randn_like)
    batch["action"][0] = torch.tensor([-1, 1, 0.01])
    with loss.target_value_network_params.to_module(agent.policy, preserve_module_state=False):
        lagged = agent.policy(batch["next"].copy())["action_value"]
    acted = agent.policy(batch.copy())
    for step, online, after in zip(batch.unbind(0), acted["action_value"], lagged, strict=True):
        target = step["next", "reward"][0] + 0.99 * ~step["next", "terminated"][0] * after.amax(-1).mean()
        for qvalues, action in zip(online, step["action"].tolist(), strict=True):
            expected += (qvalues[min(math.floor((action + 1) * 5), 9)] - target) ** 2 / (60 * 3)
    assert batch["next", "terminated"].any()
    assert_close(loss(batch)["loss"], expected)
    assert_close(acted["action"], -0.9 + 0.2 * acted["action_value"].argmax(-1))


def moved_by_each_update(member, tensors, updates):
    watching, first = EachUpdate(lambda training: tensors.apply(torch.clone)), tensors.apply(torch.clone)
    fitted([member], updates, callbacks=[watching])
    return [bool((before != after).any()) for before, after in pairwise([first, *watching.seen])]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("actor", [False, True]), ("target_qvalue", [False, True]), ("qvalue", [True, True])],
)
@pytest.mark.usefixtures("untraced")
def test_td3_bc_delays_its_actor_and_its_targets(name, pattern):
    member = member_of(grid("td3_bc", AIM, "random"))
    assert (
        moved_by_each_update(member, getattr(member.agent.loss, f"{name}_network_params"), 4) == 2 * pattern
    )


def test_td3_bc_clones_in_half_ranges_and_smooths_its_target_with_clipped_noise():
    agent, batch = agent_and_batch("td3_bc", AIM, "random", policy_noise=3.0, noise_clip=1.5)
    loss, out = agent.loss, agent.loss(batch)
    assert_close(
        out["bc_loss"], ((agent.policy(batch.copy())["action"] - batch["action"]) / 5).square().mean()
    )
    following = agent.policy(batch["next"].copy())
    following["action"] = (following["action"] / 5 - 1 + (3 * batch["target_noise"]).clamp(-1.5, 1.5)).clamp(
        -1, 1
    )
    values = []
    for weights in loss.target_qvalue_network_params.unbind(0):
        with weights.to_module(loss.qvalue_network):
            values.append(loss.qvalue_network(following)["state_action_value"])
    assert_close(out["target_value"], (batch["next", "reward"] + 0.99 * torch.minimum(*values))[:, 0])


@pytest.mark.usefixtures("untraced")
def test_dqn_copies_its_target_once_a_period():
    member = member_of(grid("dqn", "CartPole-v1", "random", SMALL | {"target_period": 3}))
    loss = member.agent.loss
    assert moved_by_each_update(member, loss.target_value_network_params, 9) == [False, False, True] * 3
    assert (loss.target_value_network_params.data == loss.value_network_params.data).all()


def test_iql_scales_its_weights_by_the_datas_returns_on_locomotion():
    member = member_of(grid("iql", "Hopper-v5", "random", SMALL))
    outcome = member.dataset.steps["next"]
    returns = outcome["reward"].cumsum(0)[outcome["done"]].diff(prepend=torch.zeros(1))[:-1]
    expected = 3 * 1000 / (returns.max() - returns.min()).item()
    assert member.agent.loss.temperature == pytest.approx(expected, rel=1e-4)


def test_iql_has_new_ids_where_it_does_not_scale():
    runs = planned(grid("iql", f"Hopper-v5 Walker2d-v4 HalfCheetah-v5 Ant-v5 {AIM}", "random"))
    assert [run.cell.revision for run in runs] == [1, 1, 1, 2, 2]


@pytest.mark.usefixtures("untraced")
def test_iql_leaves_other_rewards_as_they_are_and_anneals_the_actor_alone():
    member = member_of(grid("iql", AIM, "random", SMALL))
    agent = member.agent
    assert agent.loss.temperature == 3
    rates = EachUpdate(lambda training: [group["lr"] for group in agent.optimizer.param_groups])
    fitted([member], callbacks=[rates])
    assert [*rates.seen[9], *rates.seen[19]] == pytest.approx([1.5e-4, 3e-4, 0, 3e-4])


def test_vae_bc_has_bcqs_vae_loss():
    (alone, batch), (bcq, _) = (agent_and_batch(name, AIM, "random") for name in ("vae_bc", "bcq"))
    bcq.loss.vae_network.load_state_dict(alone.policy.state_dict())
    terms = []
    for agent in (alone, bcq):
        torch.manual_seed(1)
        terms.append(agent.loss(batch.copy())["loss_vae"])
    assert_close(*terms)


def test_anchored_pcl_is_pcl_under_the_behaviours_prior_plus_two_likelihoods():
    settings = {"path_length": 2, "gamma": 0.9, "prior_coeff": 0.3, "anchor_coeff": 0.7, "clip_residual": 1.5}
    agent, batch = agent_and_batch("anchored_pcl", "Pendulum-v1", "random", **settings)
    batch["next", "reward"] = torch.randn_like(batch["next", "reward"])
    pcl, start = agent.loss.pcl, batch.select("observation")
    for lagged in pcl.target_value_network_params.values(True, True):
        lagged.data.mul_(2)
    with pcl.actor_network_params.to_module(pcl.actor_network):
        own = pcl.actor_network.get_dist(start.copy()).log_prob(batch["action"])
    with pcl.value_network_params.to_module(pcl.value_network):
        values = pcl.value_network(start.copy())["state_value"][..., 0]
    with pcl.target_value_network_params.to_module(pcl.value_network):
        ends = pcl.value_network(batch["next"].select("observation"))["state_value"][..., 0]
    cloned = agent.loss.behaviour.get_dist(start.copy()).log_prob(batch["action"])
    rewards, expected = batch["next", "reward"][..., 0] - 0.3 * (own - cloned), -0.7 * own - cloned
    for run, t in product(*map(range, batch.shape)):
        joined = t + 1 < batch.shape[1] and torch.equal(
            batch["next", "observation"][run, t], batch["observation"][run, t + 1]
        )
        path = range(t, t + 1 + joined)
        target = sum(0.9 ** (i - t) * rewards[run, i] for i in path) + 0.9 ** len(path) * ends[run, path[-1]]
        step = (target - values[run, t]).detach().clamp(-1.5, 1.5)
        expected[run, t] -= step * (values[run, t] + sum(0.9 ** (i - t) * own[run, i] for i in path))
    total = sum(term for name, term in agent.loss(batch).items() if name.startswith("loss"))
    weights = [each for each in agent.loss.parameters() if each.requires_grad]
    assert_close(*(torch.autograd.grad(each, weights) for each in (total, expected.mean())))


def test_the_scale_free_form_brings_its_own_defaults_which_given_options_overrule():
    options = {"scale_free": [False, True], "anchor_coeff": 0.4}
    first, free = planned(grid("anchored_pcl", AIM, "random", options))
    shown = [[run.cell.options[name] for name in ("path_length", "anchor_coeff")] for run in (first, free)]
    assert shown == [[5, 0.4], [3, 0.4]]
    assert free.variant.startswith("anchor_coeff=0.4 scale_free=true evaluations")
