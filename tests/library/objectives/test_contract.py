"""TorchRL's loss contract, for every loss."""

import warnings
from copy import deepcopy
from dataclasses import dataclass

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.testing import assert_close
from torchrl.data import Bounded, LazyTensorStorage, TensorDictPrioritizedReplayBuffer, TensorDictReplayBuffer
from torchrl.modules import NormalParamExtractor
from torchrl.objectives import HardUpdate, SoftUpdate, ValueEstimators
from torchrl.trainers import Trainer
from torchrl.trainers.algorithms import OfflineToOnlineTrainer

from offpath import (
    AnchoredPCLLoss,
    BCQLoss,
    ConditionalVAE,
    DiscreteBCQLoss,
    NoTargetUpdate,
    PCLLoss,
    UnifiedPCLLoss,
)
from tests.library.support import (
    CHOICES,
    FEATURES,
    categorical_actor,
    doubled,
    episodes,
    gradient,
    mlp,
    total,
    value_network,
)

LATENT, CANDIDATES, STEPS = 2, 3, 12


def build_pcl(observation="observation", value="state_value", **options):
    return PCLLoss(categorical_actor(observation), value_network(observation, value), **options)


def build_trust_pcl(**options):
    trust = {"delay_actor": True, "delay_value": True, "clip_residual": 1.0, "front_padding": True}
    return build_pcl(**trust | options)


def build_anchored(observation="observation", value="state_value", **options):
    actor, behaviour = (categorical_actor(observation) for _ in range(2))
    return AnchoredPCLLoss(actor, value_network(observation, value), behaviour, prior_coeff=0.1, **options)


def build_unified(observation="observation", value="action_value", **options):
    return UnifiedPCLLoss(TensorDictModule(mlp(CHOICES), [observation], [value]), **options)


def build_bcq(observation="observation", value="state_action_value", **options):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.split = mlp(2 * LATENT, FEATURES + 2), NormalParamExtractor()

        def forward(self, *inputs):
            return self.split(self.layers(*inputs))

    inputs = [observation, "action"]
    vae = ConditionalVAE(
        TensorDictModule(Encoder(), inputs, ["loc", "scale"]),
        TensorDictModule(mlp(2, FEATURES + LATENT), [observation, "latent"], ["action"]),
        latent_dim=LATENT,
    )
    perturbation = TensorDictModule(mlp(2, FEATURES + 2), inputs, ["shift"])
    critic = TensorDictModule(mlp(1, FEATURES + 2), inputs, [value])
    return BCQLoss(
        vae, perturbation, critic, action_spec=Bounded(-2, 2, (2,)), num_candidates=CANDIDATES, **options
    )


def build_discrete_bcq(observation="observation", value="action_value", **options):
    networks = (TensorDictModule(mlp(CHOICES), [observation], [key]) for key in (value, "logits"))
    return DiscreteBCQLoss(*networks, **options)


@dataclass
class Case:
    builder: object
    # The networks that each term trains.
    trains: dict
    value_key: str
    coefficient: str
    no_targets: dict

    def loss(self, **options):
        loss = self.builder(**options)
        self.updater = SoftUpdate(loss, tau=0.5) if targets(loss) else None
        return loss

    def batch(self):
        if self.builder is not build_bcq:
            return episodes([5, 1, 6], terminal=[True, True, False])
        batch = episodes([5, 1, 6], terminal=[True, True, False], draw_action=lambda n: torch.rand(n, 2))
        noise = {"vae_noise": (LATENT,), "actor_noise": (LATENT,), "target_noise": (CANDIDATES, LATENT)}
        return batch.update({key: torch.randn(STEPS, *shape) for key, shape in noise.items()})


PCL_TERMS = {"loss_actor": "actor_network", "loss_value": "value_network"}
CASES = {
    "pcl": Case(build_pcl, PCL_TERMS, "value", "temperature", {}),
    "trust_pcl": Case(
        build_trust_pcl, PCL_TERMS, "value", "prior_coeff", {"delay_actor": False, "delay_value": False}
    ),
    "unified_pcl": Case(
        build_unified, dict.fromkeys(PCL_TERMS, "qvalue_network"), "action_value", "temperature", {}
    ),
    "anchored_pcl": Case(
        build_anchored,
        PCL_TERMS | {"loss_behaviour": "behaviour_network"},
        "value",
        "anchor_coeff",
        {"delay_value": False},
    ),
    "bcq": Case(
        build_bcq,
        {"loss_vae": "vae_network", "loss_qvalue": "qvalue_network", "loss_actor": "perturbation_network"},
        "state_action_value",
        "min_q_weight",
        {"delay_actor": False, "delay_qvalue": False},
    ),
    "discrete_bcq": Case(
        build_discrete_bcq,
        {"loss_qvalue": "qvalue_network", "loss_imitation": "imitation_network"},
        "action_value",
        "logit_penalty",
        {"delay_qvalue": False},
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def targets(loss):
    return {name: child for name, child in loss.named_children() if name.startswith("target_")}


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors])


def same(first, second, **tolerance):
    assert_close(first.detach().to_dict(), second.detach().to_dict(), **tolerance)


def train(loss, batch, steps=3):
    optimizer = torch.optim.Adam(loss.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        total(loss(batch)).backward()
        optimizer.step()


def greedy_actions(policy, dtype=torch.float32):
    draws = torch.Generator().manual_seed(0)
    observation = 3 * torch.randn(200, FEATURES, generator=draws)
    noise = torch.randn(200, CANDIDATES, LATENT, generator=draws)
    rows = TensorDict(observation=observation, candidate_noise=noise, batch_size=200).to(dtype)
    return policy(rows)["action"].detach()


class TestKeys:
    @pytest.mark.parametrize("estimator_first", [False, True])
    def test_renamed_and_nested_keys_give_the_same_loss(self, case, estimator_first):
        batch, plain = case.batch(), case.loss().make_value_estimator(gamma=0.5)
        loss = case.loss(observation=("sensors", "state"), value=("my", "value"))
        names = {"reward": ("task", "gain"), "done": "over", "terminated": ("task", "dead")}
        if estimator_first:
            loss.make_value_estimator(gamma=0.5)
        loss.set_keys(
            **names, action=("agent", "move"), priority=("log", "error"), **{case.value_key: ("my", "value")}
        )
        if not estimator_first:
            loss.make_value_estimator(gamma=0.5)
        loss.load_state_dict(plain.state_dict())
        renamed = batch.clone().rename_key_("observation", ("sensors", "state"))
        renamed.rename_key_("action", ("agent", "move"))
        for old, new in (names | {"observation": ("sensors", "state")}).items():
            renamed["next"].rename_key_(old, new)

        same(loss(renamed), plain(batch))
        assert_close(renamed["log", "error"], batch["td_error"])
        assert loss.value_estimator.tensor_keys.reward == ("task", "gain")
        assert ("next", "task", "gain") in loss.in_keys and ("next", "reward") not in loss.in_keys
        assert plain.tensor_keys.reward == plain.value_estimator.tensor_keys.reward == "reward"

    def test_none_restores_a_default_and_an_unknown_name_is_refused(self, case):
        loss = case.loss()
        loss.set_keys(reward="gain")
        loss.set_keys(reward=None)
        assert loss.tensor_keys == loss.default_keys()
        with pytest.raises(ValueError, match="rewrad"):
            loss.set_keys(rewrad="gain")

    def test_a_missing_entry_is_named(self, case):
        for key in ("action", "observation", ("next", "reward"), ("next", "observation"), ("next", "done")):
            with pytest.raises(KeyError, match=f"{key!r}".replace("(", r"\(").replace(")", r"\)")):
                case.loss()(case.batch().exclude(key))

    def test_a_named_flag_or_mask_that_is_missing_is_pointed_out(self, case):
        loss, batch = case.loss(), case.batch()
        batch["next", "terminated"] = batch["next", "done"]
        expected = loss(batch)
        with warnings.catch_warnings(action="error"):
            same(loss(batch.exclude(("next", "terminated"))), expected)
        loss.set_keys(terminated="dead")
        with pytest.warns(UserWarning, match="'dead'.* counts as terminal"):
            same(loss(batch), expected)
        loss.set_keys(terminated=None)
        loss.loss_mask_key = "valid"
        with pytest.warns(UserWarning, match="'valid' is missing"):
            loss(batch)

    def test_in_keys_hold_all_that_is_read_and_keyword_calls_agree(self, case):
        loss, batch = case.loss(), case.batch()
        batch.update({("collector", "mask"): torch.arange(STEPS) < 10, "priority_weight": torch.rand(STEPS)})
        batch["collector", "traj_ids"] = torch.arange(STEPS) // 2
        out = loss(batch.clone())
        assert loss.in_keys == list(dict.fromkeys(loss.in_keys)) == case.loss().in_keys
        assert list(out.keys()) == loss.out_keys
        same(loss(batch.select(*loss.in_keys, strict=False)), out)
        keywords = {
            key if isinstance(key, str) else "_".join(key): value for key, value in batch.items(True, True)
        }
        if ("collector", "traj_ids") not in loss.in_keys:
            del keywords["collector_traj_ids"]
        assert_close(loss(**keywords), tuple(out.values()))
        first = loss.out_keys[0]
        assert_close(loss.select_out_keys(first)(**keywords), out[first])
        assert list(loss(batch).keys()) == [first]


class TestInputAndOutput:
    def test_the_input_only_gains_its_priority(self, case):
        batch = case.batch()
        before = batch.clone()
        case.loss()(batch)
        priority = batch.pop("td_error")
        same(batch, before, atol=0, rtol=0)
        assert priority.shape == (STEPS,) and not priority.requires_grad and (priority > 0).all()

    def test_only_loss_terms_carry_gradients_each_to_its_own_network(self, case):
        loss = case.loss()
        out = loss(case.batch())
        assert {key for key, value in out.items() if value.requires_grad} == set(case.trains)
        assert all(value.shape == () for value in out.values())
        for term, own in case.trains.items():
            for name in set(case.trains.values()):
                moved = gradient(out[term], getattr(loss, f"{name}_params").parameters()).abs().sum() > 0
                assert moved == (name == own), (term, name)
        assert not any(
            each.requires_grad for target in targets(loss).values() for each in target.values(True, True)
        )

    def test_each_term_has_its_own_method(self, case):
        loss, batch = case.loss(), case.batch()
        for term in case.trains:
            value, metadata = getattr(loss, f"{term.removeprefix('loss_')}_loss")(batch)
            assert_close(value, loss(batch)[term])
            assert isinstance(metadata, dict)

    @pytest.mark.parametrize("key", ["reward", "done", "terminated"])
    def test_a_flat_reward_or_flag_is_refused_with_both_shapes(self, case, key):
        batch = case.batch()
        batch["next", key] = batch["next", key].squeeze(-1)
        with pytest.raises(ValueError, match=rf"'{key}'\) has shape \(12,\), expected \(12, 1\)"):
            case.loss()(batch)

    def test_reductions(self, case):
        loss, batch = case.loss(reduction="none"), case.batch().reshape(2, 6)
        each = loss(batch)
        for reduction in ("mean", "sum"):
            loss.reduction = reduction
            for term in case.trains:
                assert each[term].shape == (2, 6)
                assert_close(loss(batch)[term], getattr(each[term], reduction)())
        with pytest.raises(ValueError, match="reduction"):
            case.loss(reduction="average")


class TestMasksAndPriorities:
    @pytest.mark.parametrize("key", [("collector", "mask"), "shifted_valid", "validity_mask", "mask", "mine"])
    def test_nan_in_padding_reaches_nothing(self, case, key):
        loss, batch = case.loss(), case.batch()
        if key == "mine":
            loss.loss_mask_key = key
        batch["priority_weight"] = torch.rand(STEPS)
        junk = batch[:4].apply(lambda x: torch.full_like(x, torch.nan if x.is_floating_point() else -7))
        padded = torch.cat([junk[:1], batch, junk[1:]])
        padded[key] = real = torch.tensor([False] + [True] * STEPS + [False] * 3)
        out, expected = loss(padded), loss(batch)
        same(out, expected)
        assert_close(gradient(total(out), loss.parameters()), gradient(total(expected), loss.parameters()))
        assert_close(padded["td_error"][real], batch["td_error"])
        assert (padded["td_error"][~real] == 0).all()
        loss.reduction = "none"
        assert all((loss(padded)[term][~real] == 0).all() for term in case.trains)

    def test_a_batch_of_nothing_but_padding_gives_zero(self, case):
        loss = case.loss()
        batch = case.batch().apply(lambda x: x * torch.nan if x.is_floating_point() else x)
        out = loss(batch.set(("collector", "mask"), torch.zeros(STEPS, dtype=torch.bool)))
        assert total(out) == 0 and (gradient(total(out), loss.parameters()) == 0).all()

    def test_masks_can_be_switched_off(self, case):
        loss, batch = case.loss(), case.batch()
        loss.loss_mask_key = None
        same(loss(batch.clone().set(("collector", "mask"), torch.arange(STEPS) < 3)), loss(batch))

    def test_importance_weights_give_a_weighted_mean(self, case):
        loss, batch, weights = case.loss(reduction="none"), case.batch(), torch.rand(STEPS)
        each = loss(batch)
        loss.reduction, batch["priority_weight"] = "mean", weights
        for term in case.trains:
            assert_close(loss(batch)[term], (weights * each[term]).sum() / weights.sum())
        loss.use_prioritized_weights = False
        assert_close(total(loss(batch)), total(each) / STEPS)

    def test_a_prioritized_buffer_learns_the_priorities(self, case):
        buffer = TensorDictPrioritizedReplayBuffer(alpha=1.0, beta=1.0, storage=LazyTensorStorage(STEPS))
        batch, loss = case.batch(), case.loss()
        # Anchored PCL takes the value's unit from its first batch.
        loss(batch.clone())
        batch["next", "reward"][5] = 1000.0
        buffer.extend(batch)
        sample = buffer.sample(200)
        loss(sample)
        buffer.update_tensordict_priority(sample)
        sample = buffer.sample(200)
        assert (sample["index"] == 5).float().mean() > 0.95
        assert total(loss(sample)).isfinite()


class TestParameters:
    def test_nothing_is_listed_twice(self, case):
        loss = case.loss()
        assert len({each.data_ptr() for each in loss.parameters()}) == len(list(loss.parameters()))
        assert len({id(each) for each in loss.buffers()}) == len(list(loss.buffers()))

    @pytest.mark.parametrize("name", ["trust_pcl", "anchored_pcl", "bcq", "discrete_bcq"])
    def test_updaters_find_and_move_the_targets(self, name):
        case = CASES[name]
        with pytest.warns(UserWarning, match="No target network updater"):
            case.builder()(case.batch())
        loss = case.loss()
        before = {name: target.data.clone() for name, target in targets(loss).items()}
        train(loss, case.batch())
        case.updater.step()
        for name, target in targets(loss).items():
            source = getattr(loss, name.removeprefix("target_"))
            assert not torch.equal(flat(source.values(True, True)), flat(before[name].values(True, True)))
            same(target.data, (before[name] + source.data) / 2)
        hard = HardUpdate(loss, value_network_update_interval=1)
        train(loss, case.batch())
        hard.step()
        for name, target in targets(loss).items():
            same(target.data, getattr(loss, name.removeprefix("target_")).data)

    def test_without_delays_there_is_no_target_and_no_warning(self, case):
        with warnings.catch_warnings(action="error"):
            loss = case.builder(**case.no_targets)
            loss(case.batch())
        with pytest.raises(RuntimeError, match="Did not find any target"):
            SoftUpdate(loss, tau=0.1)

    def test_the_policy_follows_training_loading_and_casting(self, case):
        loss, other = case.loss(), case.loss()
        policy = loss.policy()
        before = greedy_actions(policy)
        train(loss, case.batch())
        assert not torch.equal(greedy_actions(policy), before)
        loss.double().load_state_dict(other.state_dict())
        assert_close(greedy_actions(policy, torch.float64).float(), greedy_actions(other.policy()).float())

    def test_the_policys_state_dict_holds_all_that_it_acts_on(self, case):
        policy, other = case.loss().policy(), deepcopy(case.loss().policy())
        other.load_state_dict(policy.state_dict())
        assert_close(greedy_actions(other), greedy_actions(policy))

    def test_a_state_dict_restores_the_weights_and_the_settings(self, case):
        loss, fresh, batch = case.loss().make_value_estimator(gamma=0.5), case.loss(), case.batch()
        setattr(loss, case.coefficient, 0.6)
        train(loss, batch)
        nn.ModuleList([fresh]).load_state_dict(nn.ModuleList([loss]).state_dict())
        same(fresh(batch), loss(batch))

    def test_a_deep_copy_is_equal_and_independent(self, case):
        loss, batch = case.loss(), case.batch()
        copy, before, actions = deepcopy(loss), loss(batch), greedy_actions(loss.policy())
        same(copy(batch), before)
        setattr(copy, case.coefficient, 0.6)
        train(copy, batch)
        same(loss(batch), before)
        assert_close(greedy_actions(loss.policy()), actions)
        loss.load_state_dict(copy.state_dict())
        same(loss(batch), copy(batch))
        assert_close(greedy_actions(copy.policy()), greedy_actions(loss.policy()))

    def test_float64(self, case):
        loss, batch = case.loss(), case.batch()
        single, double = loss(batch).detach(), loss.double()(doubled(batch))
        assert {value.dtype for value in double.values()} == {torch.float64}
        same(double.float(), single, atol=1e-4, rtol=1e-4)

    def test_a_float64_reward_does_not_promote_the_loss(self, case):
        batch = case.batch()
        batch["next", "reward"] = batch["next", "reward"].double()
        assert {value.dtype for value in case.loss()(batch).values()} == {torch.float32}

    @pytest.mark.gpu
    def test_cuda_agrees_with_the_cpu(self, case):
        loss, batch = case.loss(), case.batch()
        expected = loss(batch).detach()
        same(loss.to("cuda")(batch.to("cuda")).cpu(), expected, atol=1e-3, rtol=1e-3)

    def test_resetting_draws_new_weights_and_copies_them_to_the_targets(self, case):
        loss = case.loss()
        before = [each.detach().clone() for each in loss.parameters()]
        loss.reset_parameters_recursive()
        assert all((old != new).all() for old, new in zip(before, loss.parameters(), strict=True))
        for name, target in targets(loss).items():
            same(target.data, getattr(loss, name.removeprefix("target_")).data)

    def test_stateful_networks_go_out_and_in(self, case):
        loss, name = case.loss(), next(iter(case.trains.values()))
        network = loss.get_stateful_net(name)
        assert_close(flat(network.parameters()), flat(getattr(loss, f"{name}_params").parameters()))
        loss.from_stateful_net(name, getattr(other := case.loss(), name))
        same(getattr(loss, f"{name}_params").data, getattr(other, f"{name}_params").data)

    def test_eval_reaches_the_networks(self, case):
        loss = case.loss().eval()
        networks = [loss.policy(), *(getattr(loss, name) for name in case.trains.values())]
        assert not any(module.training for network in networks for module in network.modules())


class TestEstimators:
    def test_every_route_gives_the_same_estimator(self, case):
        loss, batch = case.loss(), case.batch().rename_key_(("next", "reward"), ("next", "gain"))
        loss.set_keys(reward="gain")
        setattr(loss, case.coefficient, 0.6)
        key, kind, default = loss.default_value_estimator, type(loss.value_estimator), loss(batch)
        expected = loss.make_value_estimator(gamma=0.5)(batch)
        assert total(expected) != total(default)
        for route in (key, key.name.lower(), kind):
            assert loss.make_value_estimator(gamma=0.1).make_value_estimator(route, gamma=0.5) is loss
            same(loss(batch), expected)
        instance = kind(gamma=0.5, value_network=None)
        assert loss.make_value_estimator(gamma=0.1).make_value_estimator(instance).value_estimator is instance
        same(loss(batch), expected)

    @pytest.mark.parametrize("key", ValueEstimators)
    def test_each_built_in_estimator_works_or_is_refused(self, case, key):
        loss, batch = case.loss(), case.batch()
        if key is ValueEstimators.TD0 and "loss_qvalue" in case.trains:
            expected = loss(batch)
            same(loss.make_value_estimator(key)(batch), expected)
        else:
            with pytest.raises(NotImplementedError, match=type(loss).__name__):
                loss.make_value_estimator(key)

    def test_gamma_has_one_home(self, case):
        loss, batch = case.loss(), case.batch()
        loss(batch)
        loss.gamma = 0.5
        assert loss.value_estimator.gamma == 0.5
        same(loss(batch), deepcopy(loss).make_value_estimator(gamma=0.5)(batch))
        with pytest.raises(TypeError, match="gamma"):
            case.loss(gamma=0.5)
        with pytest.raises(ValueError, match="gamma must be between 0 and 1"):
            loss.make_value_estimator(gamma=1.5)


class TestSchedulingAndTrainers:
    def test_a_coefficient_given_as_an_integer_takes_fractions_later(self, case):
        loss, batch = case.loss(**{case.coefficient: 1}), case.batch()
        train(loss, batch)
        other = case.loss(**{case.coefficient: 0.05})
        before, buffer = loss(batch), getattr(loss, case.coefficient)
        setattr(loss, case.coefficient, 0.05)
        other.load_state_dict({**loss.state_dict(), case.coefficient: torch.tensor(0.05)})
        assert getattr(loss, case.coefficient) is buffer and total(loss(batch)) != total(before)
        same(loss(batch), other(batch))
        with pytest.raises(ValueError, match=case.coefficient):
            setattr(loss, case.coefficient, -1.0)

    def test_it_compiles_to_one_graph_that_scheduling_does_not_invalidate(self, case):
        torch.compiler.reset()
        loss, graphs = case.loss(), []
        compiled = torch.compile(loss, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
        for coefficient in (0.3, 0.6):
            setattr(loss, case.coefficient, coefficient)
            batch = case.batch().set(("collector", "mask"), torch.rand(STEPS) < 0.8)
            traced = batch.clone()
            out, expected = compiled(traced), loss(batch)
            same(out, expected)
            assert_close(traced["td_error"], batch["td_error"])
            assert_close(
                gradient(total(out), loss.parameters()), gradient(total(expected), loss.parameters())
            )
        assert len(graphs) == 1

    def test_trainer_takes_the_same_steps_as_a_plain_loop(self, case):
        class Batches(list):
            init_random_frames = 0

            def shutdown(self):
                pass

            def update_policy_weights_(self):
                pass

        loss, batch = case.loss(), case.batch()
        reference = deepcopy(loss)
        Trainer(
            collector=Batches([batch.clone() for _ in range(3)]),
            total_frames=3 * STEPS,
            frame_skip=1,
            optim_steps_per_batch=1,
            loss_module=loss,
            optimizer=torch.optim.Adam(loss.parameters(), lr=0.1),
            progress_bar=False,
        ).train()
        train(reference, batch)
        assert_close(flat(loss.parameters()), flat(reference.parameters()))

    def test_offline_to_online_trainer_lowers_the_error(self, case):
        loss, batch = case.loss().make_value_estimator(gamma=0.5), case.batch()
        buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(STEPS), batch_size=32)
        buffer.extend(batch.clone())
        loss(batch)
        before = batch["td_error"].mean()
        OfflineToOnlineTrainer(
            loss_module=loss,
            replay_buffer=buffer,
            offline_steps=60,
            optimizer=torch.optim.Adam(loss.parameters(), lr=0.05),
            target_net_updater=case.updater or NoTargetUpdate(loss),
            progress_bar=False,
            enable_logging=False,
        ).train()
        loss(batch)
        assert batch["td_error"].mean() < before / 2
