"""The Hydra configs build what the constructors do."""

import math
import runpy
from dataclasses import fields
from inspect import signature
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from torch.testing import assert_close
from torchrl.envs import GymEnv
from torchrl.objectives import SoftUpdate
from torchrl.trainers.algorithms.configs import (
    GymEnvConfig,
    MLPConfig,
    TensorDictModuleConfig,
    ValueModelConfig,
)

from offpath import AnchoredPCLLoss, BCQLoss, DiscreteBCQLoss, PCLLoss, UnifiedPCLLoss
from offpath.configs import (
    AnchoredPCLLossConfig,
    BCQLossConfig,
    DiscreteBCQLossConfig,
    PCLLossConfig,
    UnifiedPCLLossConfig,
)
from tests.library.support import categorical_actor

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFIGS = {
    "pcl": (PCLLoss, PCLLossConfig, "Pendulum-v1"),
    "unified_pcl": (UnifiedPCLLoss, UnifiedPCLLossConfig, "CartPole-v1"),
    "anchored_pcl": (AnchoredPCLLoss, AnchoredPCLLossConfig, "Pendulum-v1"),
    "bcq": (BCQLoss, BCQLossConfig, "Pendulum-v1"),
    "discrete_bcq": (DiscreteBCQLoss, DiscreteBCQLossConfig, "CartPole-v1"),
}


def composed(*overrides):
    with initialize_config_dir(str(EXAMPLES), version_base="1.3"):
        return compose("hydra_offline", list(overrides))


def network(key, outputs):
    return TensorDictModuleConfig(
        module=MLPConfig(in_features=4, out_features=outputs, num_cells=[8]),
        in_keys=["observation"],
        out_keys=[key],
    )


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_has_every_argument_with_its_default_and_every_key(name):
    kind, config, _ = CONFIGS[name]
    arguments = signature(kind.__init__).parameters
    of_networks = set(signature(kind.from_specs).parameters) - {"observation_spec", "options"}
    expected = dict.fromkeys(
        [*of_networks - {"action_spec"}, *(f"{each.name}_key" for each in fields(kind.default_keys))]
    )
    expected |= {
        key: None if each.default is each.empty else each.default
        for key, each in arguments.items()
        if key != "self"
    }
    found = {each.name: each.default for each in fields(config) if not each.name.startswith("_")}
    assert found == expected | {"env": None, "gamma": 0.99}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_composed_config_gives_the_loss_of_from_specs(name):
    kind, _, task = CONFIGS[name]
    config = composed(f"loss={name}", f"env.env_name={task}", "loss.gamma=0.5", "loss.reward_key=[my,gain]")
    env = GymEnv(task)
    batch = env.rollout(5)

    def terms(build, batch):
        torch.manual_seed(0)
        loss = build()
        if kind not in (PCLLoss, UnifiedPCLLoss):
            SoftUpdate(loss, tau=0.1)
        return loss(batch).to_dict()

    expected = terms(
        lambda: kind.from_specs(env.observation_spec, env.action_spec, hidden=(64, 64)).make_value_estimator(
            gamma=0.5
        ),
        batch,
    )
    renamed = batch.rename_key_(("next", "reward"), ("next", "my", "gain"))
    assert_close(terms(lambda: instantiate(config.loss), renamed), expected)


def test_a_config_can_turn_off_a_clip_that_is_on_by_default():
    config = AnchoredPCLLossConfig(env=GymEnvConfig(env_name="CartPole-v1"), clip_residual=None)
    assert instantiate(config).clip_residual is None


def test_networks_come_from_torchrls_configs_and_the_action_spec_from_the_env():
    config = UnifiedPCLLossConfig(
        qvalue_network=network("action_value", 2), env=GymEnvConfig(env_name="CartPole-v1")
    )
    assert GymEnv("CartPole-v1").rollout(3, instantiate(config).policy())["action"].shape == (3, 2)


def test_a_partial_config_takes_the_networks_that_torchrls_trainers_hand_it():
    actor = categorical_actor()
    value = instantiate(
        ValueModelConfig(network=MLPConfig(in_features=3, out_features=1), in_keys=["observation"])
    )
    loss = instantiate(PCLLossConfig(_partial_=True))(actor_network=actor, critic_network=value)
    assert (loss.actor_network, loss.value_network) == (actor, value)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (DiscreteBCQLossConfig(qvalue_network=network("action_value", 2)), r"lacks \[.?'imitation_network"),
        (UnifiedPCLLossConfig(qvalue_network=network("action_value", 2), hidden=[8]), "no use for .*hidden"),
        (BCQLossConfig(env=GymEnvConfig(env_name="Pendulum-v1"), bounds=[[-1], [1]]), "leave out .*bounds"),
    ],
)
def test_a_config_that_does_not_settle_the_networks_is_refused(config, message):
    with pytest.raises(InstantiationException, match=message):
        instantiate(config)


@pytest.mark.parametrize("overrides", [[], ["loss=bcq", "env.env_name=Pendulum-v1"], ["loss=anchored_pcl"]])
def test_the_example_runs(overrides):
    train = runpy.run_path(EXAMPLES / "hydra_offline.py")["train"]
    assert math.isfinite(train(composed("updates=3", "steps=50", *overrides)))
