"""PCL, Unified PCL and Trust-PCL against slow loops written from the papers."""

import pytest
import torch
from tensordict.nn import TensorDictModule
from torch.testing import assert_close
from torchrl.objectives import SoftUpdate
from torchrl.objectives.value.functional import td0_advantage_estimate

from offpath import PCLLoss, UnifiedPCLLoss
from tests.library.support import (
    CHOICES,
    categorical_actor,
    doubled,
    episodes,
    gradient,
    mlp,
    outputs_of,
    pcl,
    slow_paths,
    total,
    value_network,
)

GAMMA = 0.9


@pytest.fixture(autouse=True)
def _float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def batch():
    return doubled(episodes([7, 1, 4, 2], terminal=[True, False, False, True]))


def assert_papers_update(loss, batch, paths, critic_coeff, clip=torch.inf):
    residual, log_probs, drop = paths
    out = loss(batch)
    step = residual.detach().clamp(-clip, clip)
    parameters = list(loss.parameters())
    assert_close(batch["td_error"], residual.detach().square())
    assert_close(-gradient(out["loss_actor"], parameters), gradient((step * log_probs).sum(), parameters))
    assert_close(
        -gradient(out["loss_value"], parameters), critic_coeff * gradient((step * drop).sum(), parameters)
    )
    return out


@pytest.mark.parametrize("path_length", [1, 3, 20])
@pytest.mark.parametrize(("temperature", "critic_coeff"), [(0.025, 1.0), (0.5, 0.1), (0.0, 2.0)])
def test_pcl_has_the_papers_value_and_gradient(batch, path_length, temperature, critic_coeff):
    settings = {"temperature": temperature, "path_length": path_length}
    loss = pcl(**settings, critic_coeff=critic_coeff, reduction="sum").make_value_estimator(gamma=GAMMA)
    residual, log_probs, _ = paths = slow_paths(batch, *outputs_of(loss, batch), gamma=GAMMA, **settings)
    out = assert_papers_update(loss, batch, paths, critic_coeff)
    assert_close(out["loss_value"], critic_coeff * residual.square().sum() / 2)
    assert_close(out["loss_actor"], -(residual * log_probs).sum())


def unified(network, **options):
    module = TensorDictModule(network, ["observation"], ["action_value"])
    return UnifiedPCLLoss(module, reduction="sum", **options).make_value_estimator(gamma=GAMMA)


def soft_outputs(network, batch, temperature):
    qvalues, next_qvalues = network(batch["observation"]), network(batch["next", "observation"])
    value, next_value = (temperature * (each / temperature).logsumexp(-1) for each in (qvalues, next_qvalues))
    chosen = qvalues.gather(-1, batch["action"][:, None])[:, 0]
    return (chosen - value) / temperature, value, next_value


@pytest.mark.parametrize("path_length", [1, 3, 20])
@pytest.mark.parametrize("temperature", [0.005, 0.5])
def test_unified_pcl_has_the_papers_value_and_gradient(batch, path_length, temperature):
    network, settings = mlp(CHOICES), {"temperature": temperature, "path_length": path_length}
    loss = unified(network, **settings, critic_coeff=0.3)
    paths = slow_paths(batch, *soft_outputs(network, batch, temperature), gamma=GAMMA, **settings)
    out = assert_papers_update(loss, batch, paths, 0.3)
    assert_close(out["loss_value"], 0.3 * paths[0].square().sum() / 2)


def test_unified_pcl_in_float32_is_accurate_with_large_values_at_a_small_temperature(batch):
    network = mlp(CHOICES)
    network[-1].weight.data *= 300
    exact = slow_paths(
        batch, *soft_outputs(network, batch, 0.005), gamma=GAMMA, temperature=0.005, path_length=10
    )
    loss = unified(network, temperature=0.005).float()
    single = batch.apply(lambda value: value.float() if value.is_floating_point() else value)
    assert gradient(total(loss(single)), loss.parameters()).isfinite().all()
    assert_close(single["td_error"].sqrt().double(), exact[0].abs(), atol=1e-3, rtol=1e-4)


def test_one_step_unified_pcl_has_the_td_error_of_soft_q_learning(batch):
    network = mlp(CHOICES)
    loss = unified(network, temperature=0.3, path_length=1)
    chosen = network(batch["observation"]).gather(-1, batch["action"][:, None])
    soft_max = 0.3 * (network(batch["next", "observation"]) / 0.3).logsumexp(-1, keepdim=True)
    td_error = batch["next", "reward"] + GAMMA * ~batch["next", "terminated"] * soft_max - chosen
    assert_close(loss.value_estimator(batch)["advantage"], td_error.detach())
    loss(batch)
    assert_close(batch["td_error"], td_error.detach().square()[:, 0])


@pytest.mark.parametrize("path_length", [1, 3])
def test_pcl_without_entropy_has_the_d_step_advantage_of_actor_critic(path_length):
    batch = episodes([8], terminal=[False])
    loss = pcl(temperature=0.0, path_length=path_length).make_value_estimator(gamma=GAMMA)
    _, value, next_value = (each.detach()[:, None] for each in outputs_of(loss, batch))
    outcome = [batch["next", key] for key in ("reward", "done", "terminated")]
    errors = td0_advantage_estimate(GAMMA, value, next_value, *outcome)[:, 0]
    advantage = torch.stack(
        [sum(GAMMA**j * each for j, each in enumerate(errors[t : t + path_length])) for t in range(8)]
    )
    assert_close(loss.value_estimator(batch)["advantage"][:, 0], advantage)
    loss(batch)
    assert_close(batch["td_error"], advantage.square())


def test_front_padding_equals_the_authors_dummy_steps():
    length, d, tau = 6, 4, 0.1
    for batch in (episodes([length]), episodes([2], terminal=[False])):
        loss = pcl(temperature=tau, path_length=d, front_padding=True, reduction="sum")
        loss.make_value_estimator(gamma=GAMMA)
        log_prob, value, next_value = outputs_of(loss, batch)
        dummies = batch[:1].expand(d - 1).clone().zero_()
        values = torch.cat([GAMMA ** torch.arange(d - 1, 0, -1) * value[0], value])
        residual, log_probs, drop = slow_paths(
            torch.cat([dummies, batch]),
            torch.cat([torch.zeros(d - 1), log_prob]),
            values,
            torch.cat([values[1:d], next_value]),
            gamma=GAMMA,
            temperature=tau,
            path_length=d,
        )
        out, parameters = loss(batch), list(loss.parameters())
        assert len(residual) == len(batch) + d - 1
        assert_close(out["loss_value"], residual.square().sum() / 2)
        expected = gradient((residual.detach() * (log_probs + drop)).sum(), parameters)
        assert_close(-gradient(total(out), parameters), expected)
        assert_close(batch["td_error"], residual[d - 1 :].detach().square())


def shift(params):
    for weight in params.parameters():
        weight.data += 0.1 * torch.randn_like(weight)


@pytest.mark.parametrize("lagged", [False, True])
def test_trust_pcl_has_the_papers_gradient(batch, lagged):
    """A prior, a lagged end value and a clipped residual, all at once."""
    actor, value, prior = categorical_actor(), value_network(), categorical_actor()
    source = {"delay_actor": True} if lagged else {"prior_network": prior}
    settings = {"temperature": 0.1, "path_length": 3, "prior_coeff": 0.4, "clip_residual": 1.0}
    loss = PCLLoss(actor, value, **source, **settings, delay_value=True, reduction="sum")
    SoftUpdate(loss.make_value_estimator(gamma=GAMMA), tau=0.01)
    prior_log_prob, _, end_value = (each.detach() for each in outputs_of(loss, batch))
    if not lagged:
        prior_log_prob = prior.get_dist(batch.copy()).log_prob(batch["action"]).detach()
    shift(loss)

    log_prob, start_value, _ = outputs_of(loss, batch)
    with_prior = batch.clone()
    with_prior["next", "reward"] += 0.4 * prior_log_prob[:, None]
    paths = slow_paths(
        with_prior, log_prob, start_value, end_value, gamma=GAMMA, temperature=0.5, path_length=3
    )
    assert (paths[0].abs() > 1).any() and (paths[0].abs() < 1).any()
    out = assert_papers_update(loss, batch, paths, 1.0, clip=1.0)
    assert_close(out["loss_value"], torch.nn.functional.huber_loss(paths[0], 0 * paths[0], reduction="sum"))
    assert not set(prior.parameters()) & set(loss.parameters())


def test_a_missing_terminated_falls_back_to_done(batch):
    loss = pcl()
    as_terminal = batch.clone().set(("next", "terminated"), batch["next", "done"])
    assert_close(total(loss(batch.exclude(("next", "terminated")))), total(loss(as_terminal)))
    assert total(loss(batch)) != total(loss(as_terminal))


def test_terminated_wins_where_truncated_is_set_too(batch):
    loss = pcl()
    both = batch.clone().set(("next", "truncated"), torch.ones_like(batch["next", "done"]))
    assert_close(total(loss(both)), total(loss(batch)))
