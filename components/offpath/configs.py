"""Hydra configs for the losses, in the form of TorchRL's own. They need `pip install 'offpath[hydra]'`.

Importing this module registers them in the group "loss", as `pcl`, `unified_pcl`, `anchored_pcl`, `bcq` and
`discrete_bcq`.
"""

from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

from hydra.core.config_store import ConfigStore
from torchrl.trainers.algorithms.configs.objectives import LossConfig

from offpath import AnchoredPCLLoss, BCQLoss, DiscreteBCQLoss, PCLLoss, UnifiedPCLLoss
from offpath.estimators.batch_constrained import MIN_Q_WEIGHT, NUM_CANDIDATES
from offpath.estimators.soft_path import PATH_LENGTH, TEMPERATURE
from offpath.objectives.base import Loss

__all__ = [
    "AnchoredPCLLossConfig",
    "BCQLossConfig",
    "DiscreteBCQLossConfig",
    "PCLLossConfig",
    "UnifiedPCLLossConfig",
]


@dataclass
class _Common(LossConfig):
    # An env whose specs give the default networks, or with networks of one's own the action spec.
    env: Any = None
    hidden: list[int] | None = None
    encoder: Any = None
    gamma: float = 0.99
    reduction: str = "mean"
    use_prioritized_weights: str | bool = "auto"
    action_key: Any = None
    reward_key: Any = None
    done_key: Any = None
    terminated_key: Any = None
    priority_key: Any = None
    priority_weight_key: Any = None
    _convert_: str = "all"


@dataclass
class _Paths(_Common):
    recurrent: bool | None = None
    embedding_scale: float | None = None
    temperature: float = TEMPERATURE
    path_length: int = PATH_LENGTH
    critic_coeff: float = 1.0
    delay_value: bool = False
    clip_residual: float | None = None
    front_padding: bool = False
    sequence_model: bool = False
    time_dim: int | None = None
    compare_observations: bool = True
    value_key: Any = None
    traj_ids_key: Any = None
    prompt_mask_key: Any = None


@dataclass
class PCLLossConfig(_Paths):
    """The arguments of `PCLLoss` and its `from_specs`, with `env`, `gamma` and a `*_key` for each key."""

    actor_network: Any = None
    value_network: Any = None
    prior_network: Any = None
    delay_actor: bool = False
    prior_coeff: float | None = None
    separate_losses: bool = False
    check_actions: bool = True
    _target_: str = "offpath.configs._pcl"


@dataclass
class UnifiedPCLLossConfig(_Paths):
    """The arguments of `UnifiedPCLLoss` and its `from_specs`, with `env`, `gamma` and the keys."""

    qvalue_network: Any = None
    action_spec: Any = None
    action_value_key: Any = None
    action_mask_key: Any = None
    _target_: str = "offpath.configs._unified_pcl"


@dataclass
class AnchoredPCLLossConfig(_Common):
    """The arguments of `AnchoredPCLLoss` and its `from_specs`, with `env`, `gamma` and the keys."""

    actor_network: Any = None
    value_network: Any = None
    behaviour_network: Any = None
    prior_coeff: float = 1.0
    anchor_coeff: float = 0.05
    path_length: int = 3
    delay_value: bool = True
    clip_residual: float | None = 10.0
    value_unit: float | None = None
    time_dim: int | None = None
    compare_observations: bool = True
    check_actions: bool = True
    value_key: Any = None
    traj_ids_key: Any = None
    prompt_mask_key: Any = None
    _target_: str = "offpath.configs._anchored_pcl"


@dataclass
class BCQLossConfig(_Common):
    """The arguments of `BCQLoss` and its `from_specs`, with `env`, `gamma` and the keys."""

    vae_network: Any = None
    perturbation_network: Any = None
    qvalue_network: Any = None
    encoder_network: Any = None
    latent_dim: int | None = None
    latent_clip: float | None = None
    action_spec: Any = None
    bounds: Any = None
    num_candidates: int = NUM_CANDIDATES
    min_q_weight: float = MIN_Q_WEIGHT
    max_perturbation: float = 0.05
    kl_coeff: float = 0.5
    num_qvalue_nets: int | None = None
    delay_actor: bool = True
    delay_qvalue: bool = True
    separate_losses: bool = False
    check_actions: bool = True
    loss_function: str = "l2"
    deactivate_vmap: bool | None = None
    state_action_value_key: Any = None
    vae_noise_key: Any = None
    actor_noise_key: Any = None
    target_noise_key: Any = None
    _target_: str = "offpath.configs._bcq"


@dataclass
class DiscreteBCQLossConfig(_Common):
    """The arguments of `DiscreteBCQLoss` and its `from_specs`, with `env`, `gamma` and the keys."""

    qvalue_network: Any = None
    imitation_network: Any = None
    encoder_network: Any = None
    action_spec: Any = None
    threshold: float = 0.3
    logit_penalty: float = 0.01
    delay_qvalue: bool = True
    loss_function: str = "smooth_l1"
    action_value_key: Any = None
    logits_key: Any = None
    action_mask_key: Any = None
    _target_: str = "offpath.configs._discrete_bcq"


def _make(kind: Any, *, env: Any = None, gamma: float = 0.99, **fields: Any) -> Loss:
    given = {
        name: each() if isinstance(each, partial) else each
        for name, each in fields.items()
        # Elsewhere None asks for the default, but here it turns the clip off.
        if each is not None or name == "clip_residual"
    }
    arguments = signature(kind.__init__).parameters
    # TorchRL's trainer configs hand this to a partial loss.
    if "critic_network" in given and "value_network" in arguments:
        given["value_network"] = given.pop("critic_network")
    keys = {name.removesuffix("_key"): given.pop(name) for name in list(given) if name.endswith("_key")}
    networks = [
        name for name, each in arguments.items() if name.endswith("_network") and each.default is each.empty
    ]
    env = env() if isinstance(env, partial) else env
    if env is not None and not any(name in given for name in networks):
        if unused := sorted(given.keys() & {"encoder_network", "bounds", "action_spec"}):
            raise ValueError(
                f"the default networks take their specs from the env, and an `encoder`; leave out {unused}"
            )
        loss = kind.from_specs(env.observation_spec, env.full_action_spec, **given)
    elif missing := [name for name in networks if name not in given]:
        raise ValueError(f"{kind.__name__} lacks {missing}: give every network, or none of them and an env")
    elif unused := [name for name in given if name not in arguments]:
        raise ValueError(f"{kind.__name__} was given its networks, so it has no use for {unused}")
    else:
        if env is not None and "action_spec" in arguments and "bounds" not in given:
            given.setdefault("action_spec", env.full_action_spec_unbatched)
        loss = kind(**given)
    loss.set_keys(**{name: tuple(key) if isinstance(key, list) else key for name, key in keys.items()})
    return loss.make_value_estimator(gamma=gamma)


_pcl = partial(_make, PCLLoss)
_unified_pcl = partial(_make, UnifiedPCLLoss)
_anchored_pcl = partial(_make, AnchoredPCLLoss)
_bcq = partial(_make, BCQLoss)
_discrete_bcq = partial(_make, DiscreteBCQLoss)

ConfigStore.instance().store(group="loss", name="pcl", node=PCLLossConfig)
ConfigStore.instance().store(group="loss", name="unified_pcl", node=UnifiedPCLLossConfig)
ConfigStore.instance().store(group="loss", name="anchored_pcl", node=AnchoredPCLLossConfig)
ConfigStore.instance().store(group="loss", name="bcq", node=BCQLossConfig)
ConfigStore.instance().store(group="loss", name="discrete_bcq", node=DiscreteBCQLossConfig)
