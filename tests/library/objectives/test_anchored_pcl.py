"""Anchored PCL against its formulas."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy.optimize import fsolve
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch.testing import assert_close
from torchrl.data import Binary, Bounded, Categorical, Composite, Unbounded
from torchrl.objectives import SoftUpdate

from offpath import AnchoredPCLLoss
from tests.library.support import (
    CHOICES,
    FEATURES,
    categorical_actor,
    episodes,
    gradient,
    slow_paths,
    total,
    value_network,
)

OBSERVATION = Composite(observation=Unbounded(FEATURES))
ACTIONS = {"discrete": Categorical(CHOICES), "continuous": Bounded(-2, 2, (2,))}


def with_updater(loss):
    SoftUpdate(loss, tau=0.1)
    return loss


def default_loss(kind, **options):
    return with_updater(AnchoredPCLLoss.from_specs(OBSERVATION, ACTIONS[kind], hidden=[8], **options))


def batch_of(kind):
    return episodes([5, 1, 4], terminal=[True, True, False], draw_action=lambda n: ACTIONS[kind].rand((n,)))


def test_the_gradient_is_the_formulas():
    settings = {"prior_coeff": 0.3, "anchor_coeff": 0.7, "path_length": 3, "clip_residual": 1.2}
    loss = with_updater(
        AnchoredPCLLoss(categorical_actor(), value_network(), categorical_actor(), **settings)
    )
    batch = batch_of("discrete")
    for lagged in loss.make_value_estimator(gamma=0.9).target_value_network_params.values(True, True):
        lagged.data.mul_(2)
    unit = 10 * batch["next", "reward"].square().mean().sqrt()
    own, cloned = (
        each.get_dist(batch.copy()).log_prob(batch["action"])
        for each in (loss.actor_network, loss.behaviour_network)
    )
    value = unit * loss.value_network(batch.copy())["state_value"][:, 0]
    with loss.target_value_network_params.to_module(loss.value_network):
        ends = unit * loss.value_network(batch["next"].copy())["state_value"][:, 0].detach()
    paths = {"gamma": 0.9, "temperature": 0, "path_length": 3}
    advantage, path_log_prob, _ = slow_paths(batch, own, value, ends, **paths)
    log_ratio = slow_paths(batch, own - cloned, value, ends, **paths)[1]
    spread = (advantage - advantage.mean()).abs().mean().detach()
    residual = (advantage / spread - 0.3 * log_ratio).detach()
    step = residual.clamp(-1.2, 1.2)
    expected = -((step + 0.7) * path_log_prob + spread * step * value / unit**2 + cloned).mean()

    assert 0 < (step != residual).sum() < len(step)
    found = loss(batch)
    assert_close(gradient(total(found), loss.parameters()), gradient(expected, loss.parameters()))
    assert_close(found["spread"], spread)


@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.parametrize("factor", [1e-4, 3e5])
def test_the_rewards_scale_changes_no_gradient(kind, factor):
    loss, batches = default_loss(kind), [batch_of(kind) for _ in range(2)]
    other = deepcopy(loss)
    for batch in batches:
        scaled = batch.copy().set(("next", "reward"), factor * batch["next", "reward"])
        assert_close(
            gradient(total(other(scaled)), other.parameters()),
            gradient(total(loss(batch)), loss.parameters()),
        )


def test_the_values_unit_is_set_by_the_first_batch_with_a_reward_and_is_saved():
    loss, batch = default_loss("discrete"), batch_of("discrete")
    for reward, unit in [(0, 0), (2, 20), (7, 20)]:
        batch["next", "reward"].fill_(reward)
        assert gradient(total(loss(batch)), loss.parameters()).isfinite().all()
        assert loss.state_dict()["value_unit"].item() == pytest.approx(unit)


def rewarded(reward):
    batch = batch_of("discrete")
    batch["next", "reward"].fill_(reward)
    return batch


@pytest.mark.parametrize(
    "before",
    [
        lambda loss: loss(rewarded(torch.inf)),
        lambda loss: loss(rewarded(1e20)),
        lambda loss: loss.eval()(rewarded(1000)),
        lambda loss: (loss(rewarded(1000)), loss.reset_parameters_recursive()),
    ],
    ids=["infinite", "overflowing", "evaluated", "reset"],
)
def test_batches_that_leave_the_unit_open(before):
    loss = default_loss("discrete")
    before(loss)
    loss.train()(rewarded(2))
    assert loss.value_unit.item() == pytest.approx(20)


def test_a_given_unit_outlasts_a_reset_half_precision_and_a_batch():
    loss = default_loss("discrete", value_unit=70_000)
    loss.reset_parameters_recursive()
    loss.half().float()(rewarded(2))
    assert loss.value_unit.item() == 70_000


@pytest.mark.parametrize("action", [*ACTIONS.values(), Unbounded(2)])
def test_the_policy_keeps_the_observations_and_writes_only_finite_entries(action):
    spec = Composite({name: Unbounded(2) for name in ("low", "high", "scale", "offset")})
    rows = spec.rand((3,))
    acted = AnchoredPCLLoss.from_specs(spec, action, hidden=[8]).policy()(rows.clone())
    assert_close(acted.select(*spec).to_dict(), rows.to_dict())
    assert all(each.isfinite().all() for each in acted.values())


def test_the_groups_decay_alike_in_adam_and_adamw():
    loss, batch = default_loss("continuous"), batch_of("continuous")
    other = deepcopy(loss)
    for each, kind in ((loss, torch.optim.Adam), (other, torch.optim.AdamW)):
        total(each(batch)).backward()
        kind(each.parameter_groups(), 0.1).step()
    assert_close(list(loss.parameters()), list(other.parameters()))


def test_the_metric_is_the_mean_length_of_the_paths():
    lengths = [3, 3, 3, 2, 1, 1, 3, 3, 2, 1]
    assert default_loss("discrete")(batch_of("discrete"))["path_length"] == pytest.approx(np.mean(lengths))


def test_an_encoder_that_overwrites_its_input_is_refused():
    encoder = TensorDictModule(torch.nn.Linear(FEATURES, FEATURES), ["observation"], ["observation"])
    with pytest.raises(ValueError, match="must not overwrite its input"):
        default_loss("discrete", encoder=encoder)


@pytest.mark.parametrize("kind", ACTIONS)
def test_only_the_likelihood_trains_the_behaviour_model(kind):
    loss = default_loss(kind)
    out, cloning = loss(batch_of(kind)), list(loss.behaviour_network.parameters())
    assert not gradient(out["loss_actor"] + out["loss_value"], cloning).any()
    assert gradient(out["loss_behaviour"], cloning).any()


@pytest.mark.parametrize("kind", ACTIONS)
def test_without_an_offset_the_policy_is_the_behaviour_model(kind):
    loss, batch = default_loss(kind), batch_of(kind)
    assert loss(batch)["drift"] != 0
    for weight in set(loss.actor_network.parameters()) - set(loss.behaviour_network.parameters()):
        weight.data.zero_()
    assert loss(batch)["drift"] == 0


def test_the_offset_gives_no_probability_to_a_forbidden_action():
    observation = Composite(observation=Unbounded(FEATURES), action_mask=Binary(CHOICES, dtype=torch.bool))
    policy = AnchoredPCLLoss.from_specs(observation, ACTIONS["discrete"], hidden=[8]).policy()
    mask = torch.tensor([True, False, True, False]).expand(5, -1)
    rows = TensorDict(observation=torch.randn(5, FEATURES), action_mask=mask, batch_size=5)
    assert torch.equal(policy.get_dist(rows).log_probs()[0].exp() > 0, mask)


@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.parametrize("encoder", [None, torch.nn.Linear(FEATURES, 5)])
def test_each_term_trains_weights_of_its_own_and_only_the_offsets_decay(kind, encoder):
    loss = default_loss(kind, encoder=encoder)
    out, (decaying, others) = loss(batch_of(kind)), loss.parameter_groups()
    of_actor, of_value, of_behaviour = (
        {each for each in loss.parameters() if each.requires_grad and gradient(out[name], [each]).any()}
        for name in ("loss_actor", "loss_value", "loss_behaviour")
    )
    assert of_actor == set(decaying["params"])
    assert of_value ^ of_behaviour == set(others["params"])
    assert (decaying["weight_decay"], others["weight_decay"]) == (1, 0)


def test_an_entropy_bonus_is_refused():
    with pytest.raises(ValueError, match="temperature must be 0, since Anchored PCL has no entropy bonus"):
        default_loss("discrete").make_value_estimator(temperature=0.1)


def test_a_behaviour_model_without_a_distribution_is_refused():
    with pytest.raises(TypeError, match="behaviour_network must have get_dist"):
        AnchoredPCLLoss(categorical_actor(), value_network(), value_network())


def test_on_a_bandit_it_ends_where_its_stationary_equations_say():
    """π / β = 1 + C / κ, and C has the mean 0 under β."""
    rewards, counts = np.array([0.0, 1, 2, 5]), np.array([4, 3, 2, 1])
    behaviour = counts / counts.sum()
    spread = behaviour @ abs(rewards - behaviour @ rewards)

    def equations(unknowns):
        log_ratio, value = unknowns[:-1], unknowns[-1]
        residual = (rewards - value) / spread - 0.5 * log_ratio
        return [*(np.exp(log_ratio) - 1 - residual / 0.4), behaviour @ residual]

    *log_ratio, value = fsolve(equations, np.zeros(5))
    batch = episodes([1] * 10).set("action", torch.arange(CHOICES).repeat_interleave(torch.tensor(counts)))
    batch["observation"].fill_(1)
    batch["next", "reward"] = torch.tensor(rewards).float()[batch["action"], None]
    loss = default_loss("discrete", prior_coeff=0.5, anchor_coeff=0.4)
    optimizer = torch.optim.Adam(loss.parameters(), 0.02)
    for _ in range(200):
        optimizer.zero_grad()
        total(out := loss(batch)).backward()
        optimizer.step()
    found = loss.policy().get_dist(batch[0].copy()).log_probs()[0].exp()
    assert found.tolist() == pytest.approx(behaviour * np.exp(log_ratio), abs=2e-3)
    assert out["pred_value"].item() == pytest.approx(value, abs=0.01)
