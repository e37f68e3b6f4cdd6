"""Values that a loss would misread are refused in eager code, and never read back in recorded code."""

from itertools import product

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import CompositeDistribution, TensorDictModule
from torch import distributions
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import one_hot
from torch.testing import assert_close
from torchrl import modules
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, MultiOneHot, Unbounded

from offpath import (
    AnchoredPCLLoss,
    BatchConstrainedEstimator,
    DiscreteBCQLoss,
    PCLLoss,
    SoftPathEstimator,
    UnifiedPCLLoss,
)
from tests.library.objectives.test_contract import CASES, STEPS
from tests.library.support import (
    CHOICES,
    FEATURES,
    categorical_actor,
    episodes,
    gradient,
    mlp,
    total,
    value_network,
)

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")
OBSERVED, FOUR = Unbounded(FEATURES), Categorical(CHOICES)
MASKED = Composite(observation=OBSERVED, action_mask=Categorical(2, (CHOICES,), dtype=torch.bool))


@pytest.fixture(params=["pcl", "unified_pcl", "anchored_pcl", "bcq", "discrete_bcq"])
def case(request):
    return CASES[request.param]


@pytest.fixture(params=[PCLLoss, UnifiedPCLLoss, AnchoredPCLLoss, DiscreteBCQLoss])
def kind(request):
    return request.param


def small(kind, action_spec=FOUR, observation_spec=OBSERVED, **options):
    return kind.from_specs(observation_spec, action_spec, hidden=[8], **options)


def spoiled(batch, key, value, place=3):
    entry = batch[key].float().clone()
    entry[place] = torch.tensor(value)
    return batch.clone().set(key, entry)


def coded(batch):
    return batch.clone().set("action", one_hot(batch["action"], CHOICES))


def continuous():
    return episodes([6], draw_action=lambda count: 0.1 + 0.8 * torch.rand(count, 2))


class TestChoices:
    @pytest.mark.parametrize("bad", [1.7, -0.5, -1, CHOICES, torch.nan, torch.inf, 2.0000002])
    def test_an_index_that_is_no_choice(self, kind, bad):
        with pytest.raises(ValueError, match=r"'action' at \[3\] is (?!2;).*whole number from 0 to 3"):
            small(kind)(spoiled(episodes([6]), "action", bad))

    @pytest.mark.parametrize(
        "bad", [[0.025, 0.925, 0.025, 0.025], [0, 0, 0, 0], [1, 1, 0, 0], [0, 2, 0, 0], [1, 1, -1, 0]]
    )
    def test_a_row_that_is_not_one_hot(self, kind, bad):
        with pytest.raises(ValueError, match=r"'action' at \[3\] is \[.*one-hot"):
            small(kind)(spoiled(coded(episodes([6])), "action", bad))

    def test_every_dtype_and_a_straight_through_sample_mean_the_same(self, kind):
        loss, batch = small(kind), episodes([6])
        index, code = batch["action"], coded(batch)["action"]
        forms = [index.float(), index.half(), index.byte(), code.bool(), code.double(), code * (1 - 1e-7)]
        found = [total(loss(batch.clone().set("action", each))) for each in forms]
        assert found == [total(loss(batch))] * len(forms)

    def test_a_later_batch_under_another_key_is_checked_too(self, kind):
        loss, batch = small(kind), episodes([6]).rename_key_("action", ("agent", "move"))
        loss.set_keys(action=("agent", "move"))
        loss(batch)
        with pytest.raises(ValueError, match=r"\('agent', 'move'\) at \[3\] is 1.7"):
            loss(spoiled(batch, ("agent", "move"), 1.7))

    @pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss])
    @pytest.mark.parametrize(
        ("spec", "bad"), [(MultiCategorical([5, 2]), [4, 2]), (MultiOneHot([3, 2]), [1, 1, 0, 0, 0])]
    )
    def test_each_head_has_its_own_choices(self, kind, spec, bad):
        loss, batch = small(kind, spec), episodes([6], draw_action=lambda count: spec.rand((count,)))
        loss(batch)
        with pytest.raises(ValueError, match=r"'action' at \[3"):
            loss(spoiled(batch, "action", bad))

    def test_an_action_that_its_mask_forbids(self, kind):
        loss, batch = small(kind, FOUR, MASKED), episodes([6])
        for rows in (batch, batch["next"]):
            rows["action_mask"] = torch.ones(6, CHOICES, dtype=torch.bool)
        batch["action_mask"][3, batch["action"][3]] = False
        with pytest.raises(ValueError, match=r"'action' at \[3\].*mask forbids"):
            loss(batch)

    @pytest.mark.parametrize(
        ("kind", "key"),
        [
            (PCLLoss, "action_mask"),
            *product([UnifiedPCLLoss, DiscreteBCQLoss], ["action_mask", ("next", "action_mask")]),
        ],
    )
    def test_an_additive_action_mask(self, kind, key):
        batch = episodes([4], terminal=[False])
        batch["action_mask"] = batch["next", "action_mask"] = torch.ones(4, CHOICES)
        with pytest.raises(ValueError, match=r"action_mask'\)? at \[3, 1\] is -inf"):
            small(kind, FOUR, MASKED)(spoiled(batch, key, [0, -torch.inf, 0, 0]))

    def test_a_fraction_of_a_categorical_observation(self, kind):
        batch = episodes([6])
        batch["observation"], batch["next", "observation"] = torch.arange(6), torch.arange(1, 7)
        with pytest.raises(ValueError, match=r"'observation' at \[3\] is 1.7"):
            small(kind, FOUR, Categorical(7))(spoiled(batch, "observation", 1.7))

    def test_the_place_is_the_callers_and_never_that_of_padding(self, kind):
        batch = episodes([3, 3]).reshape(2, 3).transpose(0, 1).contiguous().refine_names("time", None)
        batch["collector", "mask"] = torch.tensor([[False, False], [False, True], [False, True]])
        with pytest.raises(ValueError, match=r"'action' at \[1, 1\] is 9"):
            small(kind)(spoiled(batch, "action", [7, 9], place=slice(None)))


class TestOwnPolicies:
    @staticmethod
    def loss(distribution, size=CHOICES, **options):
        """`distribution` is a function of the network's output."""
        actor = categorical_actor(distribution=lambda logits: distribution(logits[..., :size]))
        return PCLLoss(actor, value_network(), **options)

    @pytest.mark.parametrize(
        "distribution",
        [
            lambda logits: distributions.Categorical(logits=logits, validate_args=False),
            lambda logits: modules.MaskedCategorical(logits, mask=torch.ones(CHOICES, dtype=torch.bool)),
            lambda logits: modules.MaskedCategorical(logits, indices=torch.arange(CHOICES).repeat(6, 1)),
            lambda logits: modules.Ordinal(logits),
        ],
    )
    def test_indices(self, distribution):
        loss, batch = self.loss(distribution), episodes([6])
        loss(batch)
        with pytest.raises(ValueError, match=r"'action' at \[3\] is 1.7"):
            loss(spoiled(batch, "action", 1.7))

    @pytest.mark.parametrize(
        "distribution",
        [
            lambda logits: distributions.OneHotCategorical(logits=logits),
            lambda logits: modules.OneHotCategorical(logits),
            lambda logits: modules.MaskedOneHotCategorical(logits, mask=logits.isfinite()),
        ],
    )
    def test_one_hot_rows(self, distribution):
        loss, batch = self.loss(distribution), coded(episodes([6]))
        loss(batch)
        with pytest.raises(ValueError, match=r"'action' at \[3\].*one-hot"):
            loss(spoiled(batch, "action", [0.1, 0.7, 0.1, 0.1]))

    @pytest.mark.parametrize(
        "distribution",
        [
            lambda loc: modules.TanhNormal(loc, loc.exp(), low=-2.0, high=2.0),
            lambda loc: modules.TruncatedNormal(loc, loc.exp(), low=-2.0, high=2.0),
            lambda loc: distributions.Independent(distributions.Beta(loc.exp(), 1.0, validate_args=False), 1),
            lambda loc: distributions.Exponential(loc.exp(), validate_args=False),
        ],
    )
    def test_continuous_supports(self, distribution):
        loss, batch = self.loss(distribution, 2), continuous()
        loss(batch)
        with pytest.raises(ValueError, match=r"'action' at \[3, 1\] is -50"):
            loss(spoiled(batch, "action", [0.5, -50]))

    def test_a_plain_gaussian_has_no_bounds(self):
        loss = self.loss(lambda loc: modules.IndependentNormal(loc, loc.exp()), 2)
        assert total(loss(spoiled(continuous(), "action", [0.5, -50]))).isfinite()

    def test_a_log_prob_of_ones_own_may_read_actions_otherwise(self):
        class FromMinusOne(distributions.Categorical):
            def log_prob(self, value):
                return super().log_prob(value + 1)

        loss = self.loss(lambda logits: FromMinusOne(logits=logits))
        assert total(loss(episodes([6]).set("action", torch.full((6,), -1)))).isfinite()

    def test_a_composites_head_is_named(self):
        heads = {"move": distributions.Categorical, "speak": distributions.Categorical}
        network = TensorDictModule(
            torch.nn.Sequential(mlp(2 * CHOICES), modules.NormalParamExtractor()),
            ["observation"],
            [("params", name, "logits") for name in heads],
        )
        names = {name: ("action", name) for name in heads}
        actor = modules.ProbabilisticActor(
            network,
            in_keys=["params"],
            distribution_class=CompositeDistribution,
            distribution_kwargs={"distribution_map": heads, "name_map": names},
        )
        batch = episodes([6])
        batch["action"] = TensorDict(dict.fromkeys(heads, batch["action"]), 6)
        with pytest.raises(ValueError, match=r"\('action', 'speak'\) at \[3\] is 1.7"):
            PCLLoss(actor, value_network())(spoiled(batch, ("action", "speak"), 1.7))


class TestBounds:
    @pytest.mark.parametrize(("high", "bad"), [(2, 50), (2, -2.01), (2, torch.nan), (torch.inf, -3)])
    def test_pcl_and_its_estimator_refuse_what_lies_outside(self, high, bad):
        loss, batch = small(PCLLoss, Bounded(-2, high, (2,))), spoiled(continuous(), "action", [0, bad])
        for reader in (loss, loss.value_estimator):
            with pytest.raises(ValueError, match=r"'action' at \[3, 1\].*runs from \[-2.0, -2.0\]"):
                reader(batch)

    @pytest.mark.parametrize(("past", "options"), [(2.00001, {}), (50, {"check_actions": False})])
    def test_rounding_or_an_unchecked_action_counts_as_on_the_bound(self, past, options):
        loss, batch = small(PCLLoss, Bounded(-2, 2, (2,)), **options), continuous()
        found, expected = (spoiled(batch, "action", [0, each]) for each in (past, 2))
        assert total(loss(found)) == total(loss(expected))
        assert_close(*map(loss.value_estimator.value_estimate, (found, expected)))


class TestFlagsAndWeights:
    @pytest.mark.parametrize("bad", [0.5, 2, -1, torch.nan])
    @pytest.mark.parametrize("key", [("next", "done"), ("next", "terminated"), ("collector", "mask")])
    def test_a_flag_that_is_neither_0_nor_1(self, case, key, bad):
        batch = case.batch().set(("collector", "mask"), torch.ones(STEPS))
        with pytest.raises(ValueError, match=rf"'{key[1]}'\) at \[3.*must be 0 or 1"):
            case.loss()(spoiled(batch, key, bad))

    @pytest.mark.parametrize("key", ["is_init", ("collector", "slice_end")])
    def test_a_marker_that_is_neither(self, key):
        with pytest.raises(ValueError, match=r"(is_init'|slice_end'\)) at \[3\] is 0.5"):
            small(PCLLoss)(spoiled(episodes([6]).set(key, torch.zeros(6)), key, 0.5))

    def test_numeric_flags_mean_the_same_and_padding_may_hold_any(self, case):
        loss, batch = case.loss(), case.batch().set(("collector", "mask"), torch.arange(STEPS) != 3)
        numeric = spoiled(spoiled(batch, ("next", "done"), torch.nan), ("next", "terminated"), 7)
        assert total(loss(numeric.set("mask", torch.rand(STEPS)))) == total(loss(batch))

    @pytest.mark.parametrize("estimator", [SoftPathEstimator, BatchConstrainedEstimator])
    def test_the_estimators_refuse_a_flag_but_not_in_padding(self, estimator):
        batch = spoiled(episodes([6]), ("next", "terminated"), 0.5)
        batch["action_log_prob"] = batch["state_value"] = batch["next", "state_value"] = torch.zeros(6, 1)
        batch["next", "state_action_value"] = torch.zeros(6, 2, 2)
        estimator().value_estimate(batch.clone().set(("collector", "mask"), torch.arange(6) != 3))
        with pytest.raises(ValueError, match=r"\('next', 'terminated'\) at \[3, 0\] is 0.5"):
            estimator().value_estimate(batch)

    @pytest.mark.parametrize("bad", [-0.1, torch.nan, torch.inf])
    def test_a_weight_that_is_none(self, case, bad):
        batch = spoiled(case.batch().set("priority_weight", torch.ones(STEPS)), "priority_weight", bad)
        case.loss(use_prioritized_weights=False)(batch)
        with pytest.raises(ValueError, match=r"'priority_weight' at \[3\]"):
            case.loss()(batch)

    @pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
    def test_weights_of_zero_give_zero(self, case, reduction):
        loss = case.loss(reduction=reduction)
        scaled = 1000 * total(loss(case.batch().set("priority_weight", torch.zeros(STEPS))))
        assert scaled == 0
        assert (gradient(scaled, loss.parameters()) == 0).all()

    def test_an_empty_batch(self, case):
        with pytest.raises(ValueError, match=r"batch size of \(0,\)"):
            case.loss()(case.batch()[:0])


@pytest.mark.parametrize("route", ["trace", "vmap"])
def test_recorded_code_reads_nothing_back_even_in_its_first_call(case, route):
    """Each route raises if a value is read. The contract's tests do the same for `torch.compile`."""
    loss = small(PCLLoss) if case is CASES["pcl"] else case.loss()
    if route == "vmap" and case is CASES["anchored_pcl"]:
        loss = case.loss(value_unit=3)
    batch = case.batch().set("priority_weight", torch.rand(STEPS)).apply(torch.Tensor.float)
    keys, inputs = zip(*batch.items(True, True), strict=True)

    def value(*entries):
        return total(loss(TensorDict(dict(zip(keys, entries, strict=True)), STEPS)))

    if route == "vmap":
        found = torch.vmap(value)(*(each[None] for each in inputs))[0]
    else:
        found = make_fx(value)(*inputs)(*inputs)
    assert_close(found, value(*inputs))
