"""ReBRAC, CQL, discrete CQL and discrete IQL against their papers' formulas in plain PyTorch."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn.functional import layer_norm
from torch.testing import assert_close
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from offpath_bench import fit
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.runs.assembly import assemble
from offpath_bench.support.errors import UserError
from offpath_bench.training.stored_steps import StoredSteps
from tests.bench.logs.encoded import random_logs, run_on
from tests.bench.support import CPU, batches

SHAPE = {"hidden": [16, 12], "batch_size": 64, "gamma": 0.9}
LOW, HIGH = torch.tensor([0.0, -3.0]), torch.tensor([10.0, -1.0])


def network(params, inputs, member=...):
    """A ReLU network from its weights alone. A layer whose weight is a vector is a layer norm."""
    found = [each[member] for key, each in params.items(True, True) if key[-1] in ("weight", "bias")]
    layers = list(zip(found[::2], found[1::2], strict=True))
    for weight, bias in layers[:-1]:
        is_norm = weight.ndim == 1
        inputs = (
            layer_norm(inputs, bias.shape, weight, bias) if is_norm else (inputs @ weight.T + bias).relu()
        )
    return inputs @ layers[-1][0].T + layers[-1][1]


def both_critics(params, observation, action):
    return torch.stack([network(params, torch.cat([observation, action], -1), i)[:, 0] for i in range(2)])


def backed_up(batch, next_value):
    return (batch["next", "reward"][:, 0] + 0.9 * ~batch["next", "terminated"][:, 0] * next_value).detach()


def unit(action):
    return 2 * (action - LOW) / (HIGH - LOW) - 1


def at(values, action):
    return values[torch.arange(len(action)), action]


def prepared(algorithm, out, **options):
    """On logs with cuts, terminal steps, and masks or uneven bounds. Targets differ from their sources."""
    torch.manual_seed(0)
    logs = random_logs()
    if "continuous" in ALGORITHMS[algorithm].paper:
        logs = random_logs(masked=False)
        actions = replace(logs.spaces.actions, choices=None, low=(*LOW.tolist(),), high=(*HIGH.tolist(),))
        logs = replace(
            logs,
            steps=replace(logs.steps, actions=(LOW + (HIGH - LOW) * torch.rand(100, 2)).numpy()),
            spaces=replace(logs.spaces, actions=actions),
            action_names=["first", "second"],
        )
    (member,) = assemble([run_on(logs, out, algorithm, **SHAPE | options)], CPU)
    for weight in member.agent.loss.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return member


def rebrac(out):
    options = {"actor_bc_coeff": 0.3, "critic_bc_coeff": 0.7, "policy_noise": 1.0, "noise_clip": 0.8}
    member = prepared("rebrac", out, **options)
    loss, batch = member.agent.loss, next(batches(member))
    state, action, after = batch["observation"], unit(batch["action"]), batch["next"]
    smoothed = network(loss.target_actor_network_params, after["observation"]).tanh()
    smoothed = (smoothed + batch["target_noise"].clamp(-0.8, 0.8)).clamp(-1, 1)
    penalty = ~after["done"][:, 0] * (smoothed - unit(after["action"])).square().sum(-1)
    lagged = both_critics(loss.target_qvalue_network_params, after["observation"], smoothed)
    target = backed_up(batch, torch.minimum(*lagged) - 0.7 * penalty)
    critics = partial(both_critics, loss.qvalue_network_params, state)
    own = network(loss.actor_network_params, state).tanh()
    value = torch.minimum(*critics(own))
    actor = (0.3 * (own - action).square().sum(-1) - value / value.abs().mean().item()).mean()
    critic = sum((each - target).square().mean() for each in critics(action))
    return loss, batch, {"actor_network_params": actor, "qvalue_network_params": critic}


def cql(out):
    member = prepared("cql", out, conservative_weight=1.7, num_candidates=3)
    loss, batch = member.agent.loss, next(batches(member))
    state, after = batch["observation"], batch["next", "observation"]

    def draws(observation, noise):
        mean, log_scale = network(loss.actor_network_params, observation).chunk(2, -1)
        scale = log_scale.clamp(-5, 2).exp()
        for each in noise.unbind(1):
            squash = TanhTransform(cache_size=1)
            action = squash(mean + scale * each)
            yield action, TransformedDistribution(Normal(mean, scale), squash).log_prob(action).sum(-1)

    (own, log_prob), *here = draws(state, batch["policy_noise"])
    (following, _), *there = draws(after, batch["next_policy_noise"])
    uniform = [
        (2 * Normal(0, 1).cdf(each) - 1, torch.tensor(1 / 4).log())
        for each in batch["uniform_noise"].unbind(1)
    ]
    critics = partial(both_critics, loss.qvalue_network_params, state)
    target = backed_up(
        batch, torch.minimum(*both_critics(loss.target_qvalue_network_params, after, following))
    )
    stored = critics(unit(batch["action"]))
    integral = sum(critics(action).exp() / density.exp() for action, density in here + there + uniform) / 9
    objectives = {
        "actor_network_params": (loss.log_alpha.exp() * log_prob - torch.minimum(*critics(own))).mean(),
        "qvalue_network_params": ((stored - target).square() + 1.7 * (integral.log() - stored)).mean(1).sum(),
        "log_alpha": -loss.log_alpha * (log_prob.mean() - 2),
    }
    return loss, batch, objectives


def discrete_cql(out):
    member = prepared("discrete_cql", out, conservative_weight=1.7)
    loss, batch = member.agent.loss, next(batches(member))
    after, critic = batch["next"], partial(network, loss.value_network_params)
    best = (critic(after["observation"]) - 1e6 * ~after["action_mask"]).argmax(-1)
    target = backed_up(batch, at(network(loss.target_value_network_params, after["observation"]), best))
    qvalues = critic(batch["observation"])
    stored = at(qvalues, batch["action"])
    gap = (qvalues.exp() * batch["action_mask"]).sum(-1).log() - stored
    return loss, batch, {"value_network_params": (1.7 * gap + (stored - target).square() / 2).mean()}


def discrete_iql(out):
    member = prepared("discrete_iql", out, expectile=0.8, inverse_temperature=12.0)
    loss, batch = member.agent.loss, next(batches(member))
    state, action = batch["observation"], batch["action"]
    live, lagged = (
        [at(network(params, state, i), action) for i in range(2)]
        for params in (loss.qvalue_network_params, loss.target_qvalue_network_params)
    )
    advantage = torch.minimum(*lagged) - network(loss.value_network_params, state)[:, 0]
    target = backed_up(batch, network(loss.value_network_params, batch["next", "observation"])[:, 0])
    odds = network(loss.actor_network_params, state).exp() * batch["action_mask"]
    log_prob = (at(odds, action) / odds.sum(-1)).log()
    objectives = {
        "actor_network_params": -((12 * advantage).exp().clamp(max=100) * log_prob).mean(),
        "qvalue_network_params": sum((each - target).square().mean() for each in live),
        "value_network_params": ((0.8 - (advantage < 0).float()).abs() * advantage.square()).mean(),
    }
    return loss, batch, objectives


@pytest.mark.parametrize(
    ("paper", "part"),
    [
        (rebrac, "actor_network_params"),
        (rebrac, "qvalue_network_params"),
        (cql, "actor_network_params"),
        (cql, "qvalue_network_params"),
        (cql, "log_alpha"),
        (discrete_cql, "value_network_params"),
        (discrete_iql, "actor_network_params"),
        (discrete_iql, "qvalue_network_params"),
        (discrete_iql, "value_network_params"),
    ],
)
def test_the_whole_loss_gives_each_network_the_gradient_of_its_own_objective(paper, part, tmp_path):
    loss, batch, objectives = paper(tmp_path)
    total = sum(term for name, term in loss(batch).items() if name.startswith("loss"))
    held = getattr(loss, part)
    weights = [held] if part == "log_alpha" else [each for each in held.parameters() if each.requires_grad]
    found, expected = (torch.autograd.grad(each, weights) for each in (total, objectives[part]))
    assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("algorithm", ["rebrac", "cql", "discrete_cql", "discrete_iql"])
def test_the_critic_is_the_first_networks_q_of_the_stored_action(algorithm, tmp_path):
    member = prepared(algorithm, tmp_path)
    loss, batch = member.agent.loss, next(batches(member))
    state, action = batch["observation"], batch["action"]
    if algorithm == "discrete_cql":
        expected = at(network(loss.value_network_params, state), action)
    elif algorithm == "discrete_iql":
        expected = at(network(loss.qvalue_network_params, state, 0), action)
    else:
        expected = both_critics(loss.qvalue_network_params, state, unit(action))[0]
    assert_close(member.agent.critic(batch), expected)


@pytest.mark.parametrize("algorithm", ["rebrac", "cql"])
def test_the_policy_is_the_actors_squashed_output_within_the_bounds(algorithm, tmp_path):
    member = prepared(algorithm, tmp_path)
    batch = next(batches(member))
    expected = network(member.agent.loss.actor_network_params, batch["observation"])[:, :2].tanh()
    assert_close(unit(member.agent.policy(batch)["action"]), expected)


def test_rebracs_critics_alone_normalise_each_hidden_layer(tmp_path):
    loss = prepared("rebrac", tmp_path).agent.loss
    norms = [
        [each.normalized_shape for each in part.modules() if isinstance(each, torch.nn.LayerNorm)]
        for part in (loss.qvalue_network, loss.actor_network)
    ]
    assert norms == [[(16,), (12,)], []]


@pytest.mark.parametrize(("growth", "visible"), [(1, 100), (8, 13)])
def test_the_next_action_is_of_the_same_episode_and_of_a_step_already_seen(growth, visible, tmp_path):
    """The episodes have five steps, and each step leads on to the following row, even at an end."""
    member = prepared("rebrac", tmp_path)
    actions = member.dataset.steps["action"]
    batch = next(StoredSteps(member.dataset, member.agent, 0, 1000, growth=growth).iteration())
    rows = (batch["action"][:, None] == actions).all(-1).int().argmax(-1)
    known = ((rows % 5 != 4) & (rows + 1 < visible))[:, None]
    expected = {"has_action": known, "action": known * actions.roll(-1, 0)[rows]}
    assert_close(batch["next"].select(*expected).to_dict(), expected)


def test_a_buffer_without_next_actions_is_refused(tmp_path):
    member = prepared("rebrac", tmp_path)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(100), batch_size=8)
    buffer.extend(member.dataset.steps)
    with pytest.raises(UserError, match="next_actions=True, so the buffer must hold"):
        fit(member.agent, buffer, updates=1)
