"""`from_specs` on envs' specs as they are, and the policies in a collector."""

import pickle

import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.data import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    OneHot,
    Unbounded,
)
from torchrl.envs import (
    Compose,
    ExplorationType,
    GymEnv,
    InitTracker,
    RewardSum,
    SerialEnv,
    StepCounter,
    set_exploration_type,
)
from torchrl.objectives import SoftUpdate

from offpath import AnchoredPCLLoss, BCQLoss, DiscreteBCQLoss, PCLLoss, UnifiedPCLLoss
from offpath.envs import Copy
from tests.library.support import gradient, total

DISCRETE = PCLLoss, UnifiedPCLLoss, AnchoredPCLLoss, DiscreteBCQLoss
CONTINUOUS = PCLLoss, AnchoredPCLLoss, BCQLoss
ENVS = {
    "one-hot actions": (lambda: GymEnv("CartPole-v1"), DISCRETE),
    "indices, batched": (
        lambda: SerialEnv(2, lambda: GymEnv("CartPole-v1", categorical_action_encoding=True)),
        DISCRETE,
    ),
    "one-hot observations": (lambda: GymEnv("FrozenLake-v1"), DISCRETE),
    "index observations": (lambda: Copy(batch_size=(2, 2)), DISCRETE),
    "float64 observations": (lambda: GymEnv("Hopper-v5"), CONTINUOUS),
    "as many envs as action dimensions": (lambda: SerialEnv(3, lambda: GymEnv("Hopper-v5")), CONTINUOUS),
    "bookkeeping": (
        lambda: GymEnv("Pendulum-v1").append_transform(Compose(StepCounter(), RewardSum(), InitTracker())),
        CONTINUOUS,
    ),
}


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name, (_, kinds) in ENVS.items() for kind in kinds]
)
def test_the_policy_collects_valid_actions_that_the_loss_learns_from(name, kind):
    env = ENVS[name][0]()
    loss = kind.from_specs(env.observation_spec, env.action_spec, hidden=(8,))
    if kind in (AnchoredPCLLoss, BCQLoss, DiscreteBCQLoss):
        SoftUpdate(loss, tau=0.1)
    batch = next(iter(Collector(env, loss.policy(), frames_per_batch=24)))
    assert all(env.action_spec.is_in(step["action"]) for step in batch.unbind(-1))
    assert set(loss.policy().in_keys) <= {"observation", "previous_action"}
    slope = gradient(total(loss(batch)), loss.parameters())
    assert slope.isfinite().all() and slope.any()


@pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss])
@pytest.mark.parametrize("recurrent", [False, True])
def test_a_collector_follows_training(kind, recurrent):
    env = Copy(batch_size=50)
    loss = kind.from_specs(
        env.observation_spec, env.action_spec, hidden=(8, 8), recurrent=recurrent, temperature=0.15
    )
    batches = iter(Collector(env, loss.policy(), frames_per_batch=400, auto_register_policy_transforms=True))
    batch = next(batches).clone()
    assert (batch["action"] == 7).float().mean() < 0.2
    batch["next", "reward"] = (batch["action"] == 7)[..., None].float()
    optimizer = torch.optim.Adam(loss.make_value_estimator(gamma=0.0).parameters(), lr=0.1)
    for _ in range(60):
        optimizer.zero_grad()
        total(loss(batch)).backward()
        optimizer.step()
    assert (next(batches)["action"] == 7).float().mean() > 0.5


@pytest.mark.filterwarnings("ignore:No target network updater")
@pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss, AnchoredPCLLoss])
@pytest.mark.parametrize(
    "action", [MultiCategorical([2, 3]), MultiOneHot([2, 3]), OneHot(3, (2, 3)), Binary(3)]
)
def test_several_heads_nested_keys_and_mixed_observations(kind, action):
    observations = Composite(
        image=Unbounded((2, 2)),
        counts={"kinds": MultiCategorical([2, 5]), "flags": Binary(3), "cell": Categorical(4)},
    )
    loss = kind.from_specs(observations, Composite({("agent", "move"): action}), hidden=(8,))
    with set_exploration_type(ExplorationType.RANDOM):
        batch = loss.policy()(observations.rand((6,)))
    assert action.is_in(batch["agent", "move"][0].to(action.dtype))
    batch["next"] = observations.rand((6,)).update({"reward": torch.ones(6, 1), "done": torch.zeros(6, 1)})
    assert total(loss(batch)).isfinite()


@pytest.mark.parametrize("kind", DISCRETE)
def test_an_action_mask_in_the_spec_is_obeyed(kind):
    observations = Composite(observation=Unbounded(2), action_mask=Binary(3, dtype=torch.bool))
    mask = torch.eye(3).bool().repeat(20, 1)
    with set_exploration_type(ExplorationType.RANDOM):
        rows = TensorDict(observation=torch.randn(60, 2), action_mask=mask, batch_size=60)
        action = kind.from_specs(observations, Categorical(3), hidden=(8,)).policy()(rows)["action"]
    assert action.tolist() == [0, 1, 2] * 20


def test_unified_networks_write_temperature_times_logits():
    loss = UnifiedPCLLoss.from_specs(Unbounded(2), Categorical(3), hidden=(8,), temperature=0.01)
    out = loss.qvalue_network(TensorDict(observation=torch.randn(2)))
    assert torch.equal(out["action_value"], 0.01 * out["logits"])


def test_specs_that_a_loss_cannot_serve_are_refused():
    with pytest.raises(ValueError, match="expected a discrete action spec"):
        UnifiedPCLLoss.from_specs(Unbounded(2), Bounded(-1, 1, (1,)))
    with pytest.raises(ValueError, match="expected one action entry"):
        PCLLoss.from_specs(Unbounded(2), Composite(a=Categorical(2), b=Categorical(2)))
    with pytest.raises(ValueError, match="hidden must be a sequence"):
        PCLLoss.from_specs(Unbounded(2), Categorical(2), hidden=64)


def test_bcq_survives_pickling_and_takes_a_new_perturbation_limit():
    env = GymEnv("Pendulum-v1")
    loss = BCQLoss.from_specs(env.observation_spec, env.action_spec, hidden=(8,), max_perturbation=1.0)
    copy, rows = (
        pickle.loads(pickle.dumps(loss)),
        env.rollout(5).set("candidate_noise", torch.zeros(5, 10, 2)),
    )
    assert torch.equal(copy.policy()(rows.copy())["action"], loss.policy()(rows.copy())["action"])
    unshifted = copy.vae_network.sample(rows, torch.zeros(5, 2))
    assert not torch.allclose(copy.policy()(rows)["action"], unshifted)
    copy.max_perturbation = 0
    assert torch.allclose(copy.policy()(rows)["action"], unshifted)


@pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss])
@pytest.mark.parametrize("hidden", [(8,), (6, 8)])
def test_an_embedding_starts_by_scaling_the_lstms_input(kind, hidden):
    def memory(observation, **options):
        torch.manual_seed(0)
        loss = kind.from_specs(Unbounded(3), Categorical(2), hidden=hidden, recurrent=True, **options)
        for name, parameter in loss.named_parameters():
            # Without biases, a ReLU layer passes a factor on.
            if "bias" in name and "lstm" not in name:
                parameter.data.zero_()
        rows = TensorDict(observation=observation, is_init=torch.ones(3, 1).bool(), batch_size=3)
        return loss.policy()(rows)["next", "recurrent_state_h"]

    torch.testing.assert_close(memory(torch.eye(3), embedding_scale=10), memory(10 * torch.eye(3)))


@pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss])
@pytest.mark.parametrize(
    ("recurrent", "scale", "message"),
    [(False, 10, "needs recurrent=True"), (True, 0, "embedding_scale must be finite and above 0")],
)
def test_an_unusable_embedding_scale_is_refused(kind, recurrent, scale, message):
    with pytest.raises(ValueError, match=message):
        kind.from_specs(Categorical(3), Categorical(2), recurrent=recurrent, embedding_scale=scale)
