"""PCL with each usual kind of policy."""

import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import (
    CompositeDistribution,
    TensorDictModule,
    TensorDictSequential,
    set_composite_lp_aggregate,
)
from torch import distributions, nn
from torch.testing import assert_close
from torchrl.data import MultiCategorical, MultiOneHot, OneHot
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import (
    ActorValueOperator,
    IndependentNormal,
    MaskedCategorical,
    MaskedOneHotCategorical,
    NormalParamExtractor,
    OneHotCategorical,
    ProbabilisticActor,
    QValueActor,
    TanhNormal,
    ValueOperator,
)

from offpath import PCLLoss, UnifiedPCLLoss
from tests.library.support import (
    CHOICES,
    categorical_actor,
    episodes,
    gradient,
    mlp,
    pcl,
    slow_paths,
    total,
    value_network,
)

SETTINGS = {"temperature": 0.5, "path_length": 3}


@pytest.fixture
def batch():
    return episodes([5, 3], terminal=[True, False])


def assert_residuals(loss, batch, log_prob, value=None, next_value=None):
    if value is None:
        value, next_value = (
            loss.value_network(each.copy())["state_value"][:, 0] for each in (batch, batch["next"])
        )
    action = batch["action"].clone()
    out = loss(batch)
    expected, _, _ = slow_paths(batch, log_prob, value, next_value, gamma=0.99, **SETTINGS)
    assert_close(batch["td_error"], expected.detach().square(), rtol=1e-4, atol=1e-5)
    assert (batch["action"] == action).all()
    assert gradient(total(out), loss.parameters()).isfinite().all()


def picked(logits, index):
    return logits.log_softmax(-1).gather(-1, index[..., None])[..., 0]


def actor_on(network, keys, distribution, **options):
    module = TensorDictModule(network, ["observation"], keys)
    return ProbabilisticActor(
        module, options.pop("in_keys", keys), distribution_class=distribution, **options
    )


@pytest.mark.parametrize("stored", ["flat", "column", "one-hot"])
def test_categorical_actions(batch, stored):
    network, index = mlp(CHOICES), batch["action"]
    batch["action"] = {
        "flat": index,
        "column": index[:, None],
        "one-hot": nn.functional.one_hot(index, CHOICES),
    }[stored]
    actor = actor_on(
        network, ["logits"], OneHotCategorical if stored == "one-hot" else distributions.Categorical
    )
    assert_residuals(
        PCLLoss(actor, value_network(), **SETTINGS), batch, picked(network(batch["observation"]), index)
    )


def with_masks(batch):
    """Each step forbids the action after the one taken; a terminal state forbids all."""
    mask = ~nn.functional.one_hot((batch["action"] + 1) % CHOICES, CHOICES).bool()
    return batch.set("action_mask", mask).set(
        ("next", "action_mask"), mask.roll(-1, 0) & ~batch["next", "terminated"]
    )


@pytest.mark.parametrize("distribution", [MaskedCategorical, MaskedOneHotCategorical])
def test_masked_actions_with_zero_padding(batch, distribution):
    network, index, batch = mlp(CHOICES), batch["action"], with_masks(batch)
    if distribution is MaskedOneHotCategorical:
        batch["action"] = nn.functional.one_hot(index, CHOICES)
    actor = actor_on(network, ["logits"], distribution, in_keys={"logits": "logits", "mask": "action_mask"})
    loss = PCLLoss(actor, value_network(), **SETTINGS)
    logits = network(batch["observation"]).masked_fill(~batch["action_mask"], -torch.inf)
    assert_residuals(loss, batch, picked(logits, index))
    batch["collector", "mask"] = torch.ones(len(batch), dtype=torch.bool)
    padded = total(loss(torch.cat([batch, batch.clone().zero_()])))
    assert_close(gradient(padded, loss.parameters()), gradient(total(loss(batch)), loss.parameters()))


def test_several_heads_are_summed(batch):
    network = nn.Sequential(mlp(6), nn.Unflatten(-1, (2, 3)))
    batch["action"] = torch.randint(3, (len(batch), 2))
    loss = PCLLoss(actor_on(network, ["logits"], distributions.Categorical), value_network(), **SETTINGS)
    assert_residuals(loss, batch, picked(network(batch["observation"]), batch["action"]).sum(-1))


@pytest.mark.parametrize("distribution", [distributions.Normal, IndependentNormal, TanhNormal])
def test_gaussian_actions(batch, distribution):
    network = nn.Sequential(mlp(4), NormalParamExtractor())
    batch["action"] = action = torch.rand(len(batch), 2) - 0.5
    loc, scale = network(batch["observation"])
    raw, jacobian = (action.atanh(), (1 - action**2).log()) if distribution is TanhNormal else (action, 0)
    log_prob = -(((raw - loc) / scale) ** 2) / 2 - scale.log() - math.log(2 * math.pi) / 2 - jacobian
    loss = PCLLoss(actor_on(network, ["loc", "scale"], distribution), value_network(), **SETTINGS)
    assert_residuals(loss, batch, log_prob.sum(-1))


@pytest.mark.parametrize("edge", [1.0, -1.0, 1 - 1e-7, 1 - 1e-4])
def test_tanh_gaussian_gradients_are_finite_on_and_near_the_bounds(batch, edge):
    actor = actor_on(nn.Sequential(mlp(4), NormalParamExtractor()), ["loc", "scale"], TanhNormal)
    loss = PCLLoss(actor, value_network())
    out = loss(batch.set("action", torch.full((len(batch), 2), edge)))
    slope = gradient(total(out), loss.parameters())
    assert total(out).isfinite() and slope.isfinite().all() and slope.any()


@pytest.mark.parametrize("aggregate", [False, True])
@pytest.mark.parametrize("root", ["action", "command"])
def test_composite_distributions(batch, aggregate, root):
    move, force, index = mlp(CHOICES), nn.Sequential(mlp(4), NormalParamExtractor()), batch["action"]
    with set_composite_lp_aggregate(aggregate):
        heads = TensorDictSequential(
            TensorDictModule(move, ["observation"], [("params", "move", "logits")]),
            TensorDictModule(
                force, ["observation"], [("params", "force", "loc"), ("params", "force", "scale")]
            ),
        )
        options = {
            "distribution_map": {"move": distributions.Categorical, "force": distributions.Normal},
            "name_map": {"move": ("action", "move"), "force": ("action", "force")},
        }
        actor = ProbabilisticActor(
            heads, ["params"], distribution_class=CompositeDistribution, distribution_kwargs=options
        )
        loss = PCLLoss(actor, value_network(), **SETTINGS)
        loss.set_keys(action=root)
        batch[root] = TensorDict(move=index, force=torch.randn(len(batch), 2), batch_size=len(batch))
        forces = distributions.Normal(*force(batch["observation"])).log_prob(batch[root, "force"]).sum(-1)
        assert_residuals(loss, batch, picked(move(batch["observation"]), index) + forces)


@pytest.mark.parametrize("separate_losses", [False, True])
def test_a_shared_trunk(batch, separate_losses):
    trunk = mlp(3)
    both = ActorValueOperator(
        TensorDictModule(trunk, ["observation"], ["hidden"]),
        categorical_actor("hidden"),
        value_network("hidden"),
    )
    actor, value = both.get_policy_operator(), both.get_value_operator()
    loss = PCLLoss(actor, value, separate_losses=separate_losses, **SETTINGS)
    assert_residuals(loss, batch, actor.get_dist(batch.copy()).log_prob(batch["action"]))
    assert set(loss.parameters()) == set(both.parameters()) and len(list(loss.parameters())) == 12
    calls = []
    trunk.register_forward_hook(lambda *_: calls.append(1))
    out = loss(batch)
    assert gradient(out["loss_value"], trunk.parameters()).any() != separate_losses
    assert gradient(out["loss_value"], both.get_value_head().parameters()).any()
    assert gradient(out["loss_actor"], trunk.parameters()).any()
    assert len(calls) == (3 if separate_losses else 2)
    with pytest.raises(ValueError, match="get_value_operator"):
        PCLLoss(actor, both.get_value_head())


def test_a_trunks_output_is_not_reused_after_the_actor_has_overwritten_it(batch):
    trunk = TensorDictModule(mlp(3), ["observation"], ["hidden"])
    stages = [
        trunk,
        TensorDictModule(mlp(3), ["hidden"], ["hidden"]),
        TensorDictModule(mlp(CHOICES), ["hidden"], ["logits"]),
    ]
    actor = ProbabilisticActor(
        TensorDictSequential(*stages), ["logits"], distribution_class=distributions.Categorical
    )
    loss = PCLLoss(actor, TensorDictSequential(trunk, value_network("hidden")), **SETTINGS)
    assert_residuals(loss, batch, actor.get_dist(batch.copy()).log_prob(batch["action"]))


def unified_outputs(network, batch, index, sizes):
    def heads(rows):
        qvalues = network(rows["observation"]).flatten(1)
        return (qvalues.masked_fill(~rows.get("action_mask", torch.tensor(True)), -torch.inf) / 0.5).split(
            sizes, -1
        )

    log_prob = sum(picked(head, each) for head, each in zip(heads(batch), index.T, strict=True))
    return log_prob, *(
        0.5 * sum(head.logsumexp(-1) for head in heads(rows)) for rows in (batch, batch["next"])
    )


@pytest.mark.parametrize("spec", [MultiCategorical([2, 3]), MultiOneHot([2, 3]), OneHot(5), None])
def test_unified_pcl_takes_each_heads_own_soft_maximum(batch, spec):
    sizes = [3, 3] if spec is None else [5] if type(spec) is OneHot else [2, 3]
    network = nn.Sequential(mlp(sum(sizes)), nn.Unflatten(-1, (2, 3)) if spec is None else nn.Identity())
    index = torch.stack([torch.randint(size, (len(batch),)) for size in sizes], -1)
    codes = torch.cat(
        [nn.functional.one_hot(each, size) for each, size in zip(index.T, sizes, strict=True)], -1
    )
    batch["action"] = codes if isinstance(spec, OneHot) else index
    loss = UnifiedPCLLoss(
        TensorDictModule(network, ["observation"], ["action_value"]), action_spec=spec, **SETTINGS
    )
    assert_residuals(loss, batch, *unified_outputs(network, batch, index, sizes))
    assert loss.policy()(batch.copy())["action"].shape == batch["action"].shape


def test_unified_pcl_leaves_forbidden_actions_out_of_policy_and_value(batch):
    network, batch = mlp(CHOICES), with_masks(batch)
    loss = UnifiedPCLLoss(TensorDictModule(network, ["observation"], ["action_value"]), **SETTINGS)
    assert_residuals(loss, batch, *unified_outputs(network, batch, batch["action"][:, None], [CHOICES]))
    with set_exploration_type(ExplorationType.RANDOM):
        drawn = loss.policy()(batch.expand(200, len(batch)).clone())
    assert drawn["action_mask"].gather(-1, drawn["action"][..., None]).all()


def test_unified_pcl_samples_the_softmax_of_a_qvalue_actor_at_the_current_temperature():
    network = mlp(CHOICES)
    loss = UnifiedPCLLoss(QValueActor(network, spec=OneHot(CHOICES)), temperature=5.0)
    policy, rows = loss.policy(), TensorDict(observation=torch.ones(20_000, 3), batch_size=20_000)
    loss.temperature = 0.2
    with set_exploration_type(ExplorationType.RANDOM):
        frequencies = policy(rows)["action"].float().mean(0)
    assert_close(frequencies, (network(torch.ones(3)) / 0.2).softmax(-1).detach(), atol=0.015, rtol=0)


class TestRefusals:
    def test_an_action_that_would_broadcast(self, batch):
        actor = actor_on(nn.Sequential(mlp(4), NormalParamExtractor()), ["loc", "scale"], IndependentNormal)
        with pytest.raises(ValueError, match=r"'action' has shape \(8, 1\), expected \(8, 2\)"):
            PCLLoss(actor, value_network())(batch.set("action", torch.zeros(8, 1)))

    def test_one_hot_actions_for_a_policy_of_indices(self):
        batch = episodes([CHOICES]).set("action", torch.eye(CHOICES).long())
        with pytest.raises(ValueError, match=r"'action' has shape \(4, 4\), expected \(4,\)"):
            pcl()(batch)

    def test_a_value_with_several_outputs(self, batch):
        with pytest.raises(ValueError, match=r"'state_value' has shape \(8, 8\), expected \(8, 1\)"):
            PCLLoss(categorical_actor(), ValueOperator(mlp(8)))(batch)

    def test_a_deterministic_actor_and_a_plain_module(self):
        with pytest.raises(TypeError, match="get_dist"):
            PCLLoss(TensorDictModule(mlp(1), ["observation"], ["action"]), value_network())
        with pytest.raises(TypeError, match="value_network must be a TensorDictModule"):
            PCLLoss(categorical_actor(), mlp(1))

    @pytest.mark.parametrize(
        "options",
        [
            {"path_length": 0},
            {"path_length": 2.5},
            {"temperature": -1},
            {"critic_coeff": math.nan},
            {"prior_coeff": 1},
        ],
    )
    def test_a_bad_setting(self, options):
        with pytest.raises(ValueError, match=next(iter(options))):
            pcl(**options)

    def test_unified_pcl_at_zero_temperature(self):
        network = TensorDictModule(mlp(CHOICES), ["observation"], ["action_value"])
        with pytest.raises(ValueError, match="temperature must be finite and above 0"):
            UnifiedPCLLoss(network, temperature=0)
        with pytest.raises(ValueError, match="temperature must be finite and above 0"):
            UnifiedPCLLoss(network).temperature = 0
