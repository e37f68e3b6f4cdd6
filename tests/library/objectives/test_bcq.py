"""BCQ against a slow loop written from the paper, and what it must learn."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import Bounded, Categorical, Composite, MultiStep, Unbounded
from torchrl.envs import ExplorationType, GymEnv, set_exploration_type
from torchrl.objectives import SoftUpdate

from offpath import BCQLoss, ConditionalVAE
from tests.library.support import FEATURES, episodes, gradient, mlp, total

LOW, HIGH = torch.tensor([0.0, -3.0]), torch.tensor([100.0, -1.0])
SPEC, RADIUS, LATENT, CANDIDATES = Bounded(LOW, HIGH), (HIGH - LOW) / 2, 4, 5


def make(**options):
    options = {"hidden": (16,), "num_candidates": CANDIDATES} | options
    loss = BCQLoss.from_specs(Unbounded(FEATURES), SPEC, **options)
    SoftUpdate(loss, tau=0.1)
    return loss


@pytest.fixture
def batch():
    batch = episodes([4, 3], terminal=[True, False], draw_action=lambda count: SPEC.rand((count,)))
    shapes = {"vae_noise": (LATENT,), "actor_noise": (LATENT,), "target_noise": (CANDIDATES, LATENT)}
    return batch.update({key: torch.randn(len(batch), *shape) for key, shape in shapes.items()})


def call(module, params, *inputs):
    with params.to_module(module, preserve_module_state=False):
        return module.module(*inputs)


def slow_proposal(loss, params, state, noise, phi):
    action = loss.vae_network.decoder.module(state, noise.clamp(-0.5, 0.5)).detach()
    shift = phi * RADIUS * call(loss.perturbation_network, params, state, action).tanh()
    return torch.minimum(torch.maximum(action + shift, LOW), HIGH)


def slow_terms(loss, row, gamma, weight, phi):
    state, action, following, critic = row["observation"], row["action"], row["next"], loss.qvalue_network
    mean, std = loss.vae_network.encoder.module(state, action)
    decoded = loss.vae_network.decoder.module(state, mean + std * row["vae_noise"])
    kl = torch.distributions.kl_divergence(
        torch.distributions.Normal(mean, std), torch.distributions.Normal(0, 1)
    )
    vae = (((decoded - action) / RADIUS) ** 2).mean() + kl.sum() / (2 * LATENT)

    values = []
    for noise in row["target_noise"]:
        candidate = slow_proposal(
            loss, loss.target_perturbation_network_params, following["observation"], noise, phi
        )
        pair = [
            call(critic, loss.target_qvalue_network_params[j], following["observation"], candidate)
            for j in (0, 1)
        ]
        values.append(weight * min(pair) + (1 - weight) * max(pair))
    target = following["reward"] + (0 if following["terminated"] else gamma * max(values).detach())
    errors = [(call(critic, loss.qvalue_network_params[j], state, action) - target)[0] ** 2 for j in (0, 1)]

    proposed = slow_proposal(loss, loss.perturbation_network_params, state, row["actor_noise"], phi)
    actor = -call(critic, loss.qvalue_network_params.data[0], state, proposed)[0]
    return torch.stack([vae, sum(errors), actor, max(errors)])


@pytest.mark.parametrize(("weight", "phi", "loop"), [(0.75, 0.05, False), (0.2, 3.0, True)])
def test_values_and_gradients_are_the_papers(batch, weight, phi, loop):
    loss = make(min_q_weight=weight, max_perturbation=phi, deactivate_vmap=loop).make_value_estimator(
        gamma=0.9
    )
    for parameter in loss.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    slow = torch.stack([slow_terms(loss, row, 0.9, weight, phi) for row in batch.unbind(0)])
    out = loss(batch)
    for name, expected in zip(("loss_vae", "loss_qvalue", "loss_actor"), slow.mean(0), strict=False):
        assert_close(out[name], expected)
        assert_close(gradient(out[name], loss.parameters()), gradient(expected, loss.parameters()))
    assert_close(batch["td_error"], slow[:, 3].detach())


def test_the_defaults_are_the_papers():
    loss = BCQLoss.from_specs(Unbounded(FEATURES), SPEC)

    def widths(network):
        return [layer.out_features for layer in network.modules() if isinstance(layer, nn.Linear)]

    assert widths(loss.vae_network) == [750, 750, 8, 750, 750, 2]
    assert (widths(loss.perturbation_network), widths(loss.qvalue_network)) == ([400, 300, 2], [400, 300, 1])
    assert (loss.num_candidates, loss.min_q_weight, loss.qvalue_network_params.shape) == (10, 0.75, (2,))
    assert (loss.policy().proposal.max_perturbation, loss.vae_network.latent_clip) == (0.05, 0.5)
    assert not any(name == "target_vae_network_params" for name, _ in loss.named_children())


def test_the_policy_takes_the_best_candidate_under_the_trained_first_critic(batch):
    loss = make()
    policy, optimizer = loss.policy(), torch.optim.Adam(loss.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        total(loss(batch)).backward()
        optimizer.step()
    chosen = policy(batch.select("observation").set("candidate_noise", batch["target_noise"]))["action"]
    for row, action in zip(batch.unbind(0), chosen, strict=True):
        state, params = row["observation"], loss.perturbation_network_params
        candidates = [slow_proposal(loss, params, state, noise, 0.05) for noise in row["target_noise"]]
        best = max(
            candidates, key=lambda each: call(loss.qvalue_network, loss.qvalue_network_params[0], state, each)
        )
        assert_close(action, best)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_collector_follows_the_critic_alone(device):
    env = GymEnv("Pendulum-v1", device=device)
    loss = BCQLoss.from_specs(
        env.observation_spec, env.action_spec, hidden=(1,), num_candidates=50, latent_clip=9
    )
    batches = iter(Collector(env, loss.policy(), frames_per_batch=30))
    means = []
    for sign in (1, -1):
        # Q = sign · action, plus a constant.
        first, first_bias, second, _ = (weight.data for weight in loss.qvalue_network_params.parameters())
        first[:], first_bias[:], second[:] = torch.tensor([0.0, 0, 0, 1]), 5, sign
        means.append(next(batches)["action"].mean())
    assert means[0] > means[1] + 0.2


@pytest.mark.parametrize("mode", [ExplorationType.RANDOM, ExplorationType.DETERMINISTIC])
def test_candidates_differ_in_every_exploration_mode_and_stay_in_bounds(mode):
    rows = TensorDict(observation=torch.ones(300, FEATURES), batch_size=300)
    with set_exploration_type(mode):
        actions = make(max_perturbation=50.0).policy(num_candidates=1)(rows)["action"]
        assert make().policy()(rows)["action"].std(0).min() > 0
    assert SPEC.is_in(actions[0]) and ((actions >= LOW) & (actions <= HIGH)).all()
    assert ((actions == LOW) | (actions == HIGH)).any()


def test_the_latent_clip_sets_the_spread_of_the_candidates(batch):
    spreads = []
    for clip in (0.0, 0.5, 2.0):
        torch.manual_seed(0)
        spreads.append(make(latent_clip=clip)(batch)["candidate_spread"])
    assert spreads[0] < 1e-6 < spreads[1] < spreads[2]


def test_with_two_modes_it_takes_the_better_one_and_not_the_gap_between():
    count, spec = 256, Bounded(0, 100, (1,))
    action = torch.where(torch.rand(count, 1) < 0.5, 10.0, 90.0) + torch.randn(count, 1)
    outcome = {
        "observation": torch.zeros(count, 1),
        "reward": (action < 50).float(),
        "done": torch.ones(count, 1),
    }
    batch = TensorDict(observation=torch.zeros(count, 1), action=action, next=outcome, batch_size=count)
    loss = BCQLoss.from_specs(
        Unbounded(1), spec, hidden=(32,), kl_coeff=0.1, num_candidates=2, delay_qvalue=False
    )
    updater, optimizer = SoftUpdate(loss, tau=0.1), torch.optim.Adam(loss.parameters(), lr=0.01)
    for _ in range(300):
        optimizer.zero_grad()
        total(loss(batch)).backward()
        optimizer.step()
        updater.step()
    proposed = loss.vae_network(batch.select("observation"))["action"]
    assert (proposed < 25).float().mean() > 0.25 and (proposed > 75).float().mean() > 0.25
    assert (loss.policy(num_candidates=20)(batch.select("observation"))["action"] - 10).abs().max() < 10


def own_networks(keys=("observation",), width=FEATURES, trunk=()):
    class Encoder(nn.Linear):
        def forward(self, *inputs):
            loc, log_scale = super().forward(torch.cat(inputs, -1)).chunk(2, -1)
            return loc, (log_scale / 100).exp()

    def on_action(outputs, key):
        return TensorDictSequential(
            *trunk, TensorDictModule(mlp(outputs, width + 2), [*keys, "torque"], [key])
        )

    vae = ConditionalVAE(
        TensorDictSequential(
            *trunk, TensorDictModule(Encoder(width + 2, 2 * LATENT), [*keys, "torque"], ["mu", "sigma"])
        ),
        TensorDictSequential(*trunk, TensorDictModule(mlp(2, width + LATENT), [*keys, "z"], ["torque"])),
        latent_dim=LATENT,
        latent_key="z",
    )
    return vae, on_action(2, "raw"), [on_action(1, "state_action_value") for _ in range(3)]


def test_own_networks_on_observations_under_several_keys(batch):
    torch.manual_seed(1)
    whole = BCQLoss(*own_networks(), bounds=(LOW, HIGH), num_candidates=CANDIDATES)
    torch.manual_seed(1)
    networks = own_networks(keys=("position", ("sensors", "speed")))
    split = BCQLoss(*networks, bounds=(LOW.tolist(), HIGH.tolist()), num_candidates=CANDIDATES)
    SoftUpdate(whole, tau=0.1), SoftUpdate(split, tau=0.1)
    parts = batch.clone()
    for rows in (parts, parts["next"]):
        rows["position"], rows["sensors", "speed"] = rows.pop("observation").split([1, 2], -1)
    assert_close(total(split(parts)), total(whole(batch)))
    for given, kept in zip(networks[2], split.qvalue_network_params.unbind(0), strict=True):
        assert (TensorDict.from_module(given) == kept).all()
    assert split.policy()(parts[0])["torque"].shape == (2,)


def test_a_single_critic_keeps_its_weights_and_its_copy_is_initialised_as_usual():
    vae, perturbation, (critic, *_) = own_networks()
    weight = nn.init.orthogonal_(next(critic.parameters()), gain=10)
    first, second = next(
        BCQLoss(vae, perturbation, critic, action_spec=SPEC).qvalue_network_params.parameters()
    )
    assert torch.equal(first, weight) and 0 < second.abs().max() <= 5**-0.5


def test_separate_losses_lets_the_critics_use_a_shared_trunk_without_training_it(batch):
    trunk = TensorDictModule(mlp(FEATURES), ["observation"], ["hidden"])
    networks = own_networks(keys=("hidden",), trunk=[trunk])
    loss = BCQLoss(*networks, action_spec=SPEC, num_candidates=CANDIDATES, separate_losses=True)
    SoftUpdate(loss, tau=0.1)
    out = loss(batch)
    assert not gradient(out["loss_qvalue"], trunk.parameters()).any()
    assert gradient(out["loss_vae"], trunk.parameters()).any()
    next(trunk.parameters()).data += 1
    rows = batch.clone().rename_key_("action", "torque")
    expected = networks[2][0](rows.copy())["state_action_value"]
    assert_close(loss(batch)["pred_value"], expected.mean().detach())
    assert_close(loss.policy().critic(rows)["state_action_value"], expected.detach())


def test_critics_with_dropout_are_vectorised_with_their_own_randomness(batch):
    vae, perturbation, _ = own_networks()
    network = nn.Sequential(nn.Linear(2, 64), nn.Dropout(0.5), nn.Linear(64, 1))
    critic = TensorDictModule(network, ["torque"], ["state_action_value"])
    loss = BCQLoss(
        vae, perturbation, critic, action_spec=SPEC, num_candidates=CANDIDATES, deactivate_vmap=False
    )
    SoftUpdate(loss, tau=0.1)
    assert loss(batch)["pred_value"] != loss(batch)["pred_value"]
    assert loss.eval()(batch)["pred_value"] == loss(batch)["pred_value"]
    loss.train().set_vmap_randomness("error")
    with pytest.raises(RuntimeError, match="random"):
        loss(batch)


@pytest.mark.parametrize("estimator", ["batch_constrained", "td0"])
def test_multi_step_data_is_discounted_by_its_steps(batch, estimator):
    loss = make(reduction="none").make_value_estimator(estimator, gamma=0.5)
    assert_close(
        loss(MultiStep(gamma=0.5, n_steps=1)(batch.clone()))["loss_qvalue"], loss(batch)["loss_qvalue"]
    )
    doubled = loss(batch.clone().set("steps_to_next_obs", torch.full((len(batch),), 2)))["loss_qvalue"]
    assert_close(doubled, loss.make_value_estimator(estimator, gamma=0.25)(batch)["loss_qvalue"])


def test_a_negative_number_of_steps_is_refused(batch):
    with pytest.raises(ValueError, match=r"'steps_to_next_obs' at \[0\] is -3"):
        make()(batch.set("steps_to_next_obs", torch.full((len(batch),), -3)))


def test_nan_after_a_terminal_step_is_harmless(batch):
    loss = make()
    expected = total(loss(batch))
    batch["next", "observation"][3] = torch.nan
    assert_close(total(loss(batch)), expected)
    assert all(value.isfinite() for value in loss(batch).values())


def test_a_single_action_dimension_may_come_without_its_axis():
    loss = BCQLoss.from_specs(Unbounded(FEATURES), Bounded(0, 1, (1,)), hidden=(4,))
    SoftUpdate(loss, tau=0.1)
    batch, results = episodes([5], draw_action=lambda count: torch.rand(count, 1)), []
    for action in (batch["action"], batch["action"][:, 0]):
        torch.manual_seed(0)
        results.append(total(loss(batch.set("action", action))))
    assert_close(*results)


class TestRefusals:
    def test_actions_outside_the_bounds(self, batch):
        batch["action"][2, 1] = 0.5
        with pytest.raises(
            ValueError, match=r"'action' at \[2, 1\] is 0.5; the action spec runs from \[0.0, -3.0\]"
        ):
            make()(batch)
        assert total(make(check_actions=False)(batch)).isfinite()

    def test_shapes_that_would_broadcast(self, batch):
        with pytest.raises(ValueError, match=r"'action' has shape \(7, 1\), expected \(7, 2\)"):
            make()(batch.clone().set("action", batch["action"][:, :1]))
        with pytest.raises(ValueError, match=r"'vae_noise' has shape \(7, 1\), expected \(7, 4\)"):
            make()(batch.clone().set("vae_noise", torch.zeros(7, 1)))
        vae, _, critics = own_networks()
        narrow = TensorDictModule(mlp(1, 2), ["torque"], ["raw"])
        loss = BCQLoss(vae, narrow, critics, action_spec=SPEC, num_candidates=CANDIDATES)
        SoftUpdate(loss, tau=0.1)
        with pytest.raises(ValueError, match=r"'raw' has shape \(35, 1\), expected \(35, 2\)"):
            loss(batch)

    @pytest.mark.parametrize("spec", [Categorical(3), Unbounded(2), Bounded(0, torch.inf, (2,))])
    def test_a_spec_without_finite_bounds(self, spec):
        with pytest.raises(ValueError, match=r"Bounded|finite"):
            BCQLoss.from_specs(Composite(observation=Unbounded(FEATURES)), spec)

    def test_networks_that_do_not_fit_together(self):
        vae, perturbation, critics = own_networks()
        with pytest.raises(TypeError, match=r"ConditionalVAE\(encoder, decoder"):
            BCQLoss(vae.decoder, perturbation, critics, action_spec=SPEC)
        with pytest.raises(ValueError, match="either action_spec or bounds"):
            BCQLoss(vae, perturbation, critics)
        with pytest.raises(ValueError, match="num_qvalue_nets is 2, and qvalue_network holds 3"):
            BCQLoss(vae, perturbation, critics, action_spec=SPEC, num_qvalue_nets=2)
        blind = TensorDictModule(mlp(1), ["observation"], ["state_action_value"])
        with pytest.raises(
            ValueError, match="qvalue_network must read the action that the VAE writes, 'torque'"
        ):
            BCQLoss(vae, perturbation, blind, action_spec=SPEC)
