"""Path Consistency Learning, and Trust-PCL as its options."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor
from torchrl.data import TensorSpec

from offpath._settings import RULES, Rule
from offpath.data.entries import as_batch, unique
from offpath.estimators import Estimators
from offpath.estimators.base import using
from offpath.estimators.path_batch import PathBatch
from offpath.estimators.path_reader import PathReader
from offpath.estimators.soft_path import PATH_LENGTH, TEMPERATURE
from offpath.modules.encoders import GivenEncoder
from offpath.modules.networks import actor_and_value
from offpath.modules.specs import read_specs
from offpath.modules.wiring import head_after
from offpath.objectives.base import Loss, Terms
from offpath.objectives.path_terms import ESTIMATOR_SETTINGS, OUT_KEYS, path_terms, with_metrics
from offpath.objectives.reduction import weight_keys

WITHOUT_PRIOR: Rule = ("0, since it needs a prior: pass prior_network, or delay_actor=True", lambda x: x == 0)


class PCLLoss(Loss):
    """Path Consistency Learning (Nachum et al. 2017). The path that starts at step t has the residual

        C = -V(s_t) + γ^n V(s_{t+n}) + Σ_{j<n} γ^j (r - τ log π - λ (log π - log π̃))_{t+j}

    where n is `path_length`, or less at a boundary. With `reduction="sum"`, minus the gradient of
    `loss_actor + loss_value` is the paper's update with η_π = 1 and η_v = `critic_coeff`.

    Args:
        actor_network: π; a module with `get_dist`, such as a `ProbabilisticActor`.
        value_network: V; reads observations and writes "state_value". It may share layers with π.
        temperature: τ, the weight of the entropy. Schedulable by assignment.
        path_length: d, the most steps in a path.
        critic_coeff: the value's learning rate relative to the policy's. Schedulable.
        prior_network: a policy π̃ to stay near. The loss does not train it.
        delay_actor: use a lagged copy of the actor as π̃; needs a target updater.
        prior_coeff: λ, by default 1 if there is a prior. Schedulable.
        delay_value: take V at a path's end from a lagged copy; needs a target updater.
        clip_residual: clip C to ± this in the gradient.
        front_padding: add the authors' shorter paths at the start of each run of steps.
        separate_losses: keep the value's gradient out of the parameters that it shares with π.
        sequence_model: the networks look back along time, as a causal transformer does. They then run once,
            on [sequences, time] with the final observation appended, and steps where "prompt_mask" is true
            are context and not actions.
        time_dim: by default the dimension named "time", or else the last.
        compare_observations: also cut where the next observation differs from the following row's.
        reduction: "mean", "sum", or "none" for one entry a step.
        use_prioritized_weights: weight steps by "priority_weight" where the batch has it.
        check_actions: refuse stored actions that the policy or the prior cannot draw, in eager code.

    Examples:
        >>> from offpath.envs import Copy
        >>> env = Copy(batch_size=4)
        >>> loss = PCLLoss.from_specs(env.observation_spec, env.action_spec).make_value_estimator(gamma=0.9)
        >>> out = loss(env.rollout(20, loss.policy(), break_when_any_done=False))
        >>> (out["loss_actor"] + out["loss_value"]).backward()
    """

    @dataclass
    class _AcceptedKeys:
        action: NestedKey = "action"
        value: NestedKey = "state_value"
        reward: NestedKey = "reward"
        done: NestedKey = "done"
        terminated: NestedKey = "terminated"
        traj_ids: NestedKey = ("collector", "traj_ids")
        priority: NestedKey = "td_error"
        priority_weight: NestedKey = "priority_weight"
        prompt_mask: NestedKey = "prompt_mask"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys
    default_value_estimator = Estimators.SOFT_PATH
    _estimators = (Estimators.SOFT_PATH,)
    _estimator_settings = ESTIMATOR_SETTINGS
    _schedulable_buffers = frozenset({"temperature", "critic_coeff", "prior_coeff"})

    actor_network: TensorDictModuleBase
    value_network: TensorDictModuleBase
    actor_network_params: TensorDictParams
    value_network_params: TensorDictParams
    target_actor_network_params: TensorDictParams
    target_value_network_params: TensorDictParams
    prior_network: TensorDictModuleBase | None
    # A buffer if there is a prior.
    prior_coeff: Any
    sequence_model = False
    optional_observations: Sequence[NestedKey] = ()

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        value_network: TensorDictModuleBase,
        *,
        temperature: float = TEMPERATURE,
        path_length: int = PATH_LENGTH,
        critic_coeff: float = 1.0,
        prior_network: TensorDictModuleBase | None = None,
        delay_actor: bool = False,
        prior_coeff: float | None = None,
        delay_value: bool = False,
        clip_residual: float | None = None,
        front_padding: bool = False,
        separate_losses: bool = False,
        sequence_model: bool = False,
        time_dim: int | None = None,
        compare_observations: bool = True,
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
        check_actions: bool = True,
    ) -> None:
        super().__init__(value_network, reduction, use_prioritized_weights)
        self._add_network(actor_network, "actor_network", target=delay_actor)
        self._add_network(value_network, "value_network", target=delay_value)
        if delay_actor and prior_network is not None:
            raise ValueError("there can be one prior: pass prior_network or delay_actor=True, not both")
        check_networks(actor_network, value_network, prior_network=prior_network)
        # Unregistered, so that no optimiser of the loss's parameters trains it.
        self.__dict__["prior_network"] = prior_network
        self.delay_actor, self.delay_value = delay_actor, delay_value
        self._add_coefficient("temperature", temperature)
        self._add_coefficient("critic_coeff", critic_coeff)
        if self._has_prior():
            self._add_coefficient("prior_coeff", 1.0 if prior_coeff is None else prior_coeff)
        else:
            self.prior_coeff = prior_coeff
        self.path_length, self.front_padding, self.clip_residual = path_length, front_padding, clip_residual
        self.sequence_model, self.time_dim = sequence_model, time_dim
        self.compare_observations, self.check_actions = compare_observations, check_actions
        actor_parameters = set(actor_network.parameters()) if separate_losses else set()
        self._actor_owned = [
            key for key, each in self.value_network_params.items(True, True) if each in actor_parameters
        ]
        # What remains of the value network once the actor has run, if they share a trunk.
        self.__dict__["_value_head"] = None if separate_losses else head_after(actor_network, value_network)
        self.out_keys = list(OUT_KEYS)
        self.make_value_estimator()

    @classmethod
    def from_specs(
        cls,
        observation_spec: TensorSpec,
        action_spec: TensorSpec,
        *,
        hidden: Sequence[int] | None = None,
        recurrent: bool = False,
        embedding_scale: float | None = None,
        encoder: GivenEncoder = None,
        **options: Any,
    ) -> Self:
        """The loss with default networks for an env's specs. `options` go to the constructor.

        These are two ReLU networks with layers of `hidden` units, by default (256, 256). With `recurrent`
        they are two heads on one trunk whose last layer is an LSTM, by default the paper's (128,).
        `embedding_scale` gives the LSTM a learned input layer, which starts by multiplying by that number.
        For an index with over 100,000 values, as in `SyntheticTree`, they are tables.

        Images go through a `ConvNet`, or through `encoder`, which π and V share. Both terms train it, or
        with `separate_losses` the policy's alone.
        """
        specs = read_specs(observation_spec, action_spec)
        loss = cls(*actor_and_value(specs, hidden, recurrent, embedding_scale, encoder), **options)
        loss.set_keys(action=specs.action_key)
        return loss

    @property
    def in_keys(self) -> list[NestedKey]:
        return unique([*self._reader().in_keys, *weight_keys(self)])

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The two terms, then detached metrics. Writes each step's priority to `tensordict`."""
        return self._output(tensordict, self._terms(tensordict))

    def actor_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The policy's term and the metrics. `forward` gives both terms for the price of one."""
        return with_metrics(self._terms(tensordict), "loss_actor")

    def value_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The value's term and the metrics."""
        return with_metrics(self._terms(tensordict), "loss_value")

    def _terms(self, tensordict: TensorDictBase) -> Terms:
        batch = as_batch(tensordict, self.tensor_keys.reward)
        paths = self._reader().read(batch, self.time_dim)
        # First, so that the prior's logits are freed before the actor's are made.
        prior_log_prob = self._prior_log_prob(paths) if self._has_prior() else None
        with using(self.actor_network_params, self.actor_network):
            log_prob, outputs = paths.log_prob(self.actor_network, self.tensor_keys.action)
        value, end_value = self._values(paths, outputs)
        reward = paths.reward.to(value.dtype)
        if prior_log_prob is not None:
            reward = reward - self.prior_coeff * (log_prob.detach() - prior_log_prob)
        return path_terms(
            self, batch, paths, reward=reward, log_prob=log_prob, value=value, end_value=end_value
        )

    def _values(self, paths: PathBatch, actor_outputs: TensorDictBase) -> tuple[Tensor, Tensor]:
        """V before and after each step."""
        network, key, params = self.value_network, self.tensor_keys.value, self.value_network_params
        if self._actor_owned:
            params = params.exclude(*self._actor_owned).update(params.data.select(*self._actor_owned))
        with using(params, network):
            outputs = paths.run(network) if self._value_head is None else self._value_head(actor_outputs)
            if not self.delay_value:
                return paths.values(network, key, outputs)
        with torch.no_grad(), using(self.target_value_network_params, network):
            _, end_value = paths.values(network, key, paths.run(network))
        return paths.at_steps(outputs, key), end_value

    def _prior_log_prob(self, paths: PathBatch) -> Tensor:
        prior = self.actor_network if self.delay_actor else self.prior_network
        with torch.no_grad(), using(self.target_actor_network_params if self.delay_actor else None, prior):
            return paths.log_prob(prior, self.tensor_keys.action)[0]

    def _reader(self) -> PathReader:
        networks = [self.actor_network, self.value_network, *self._frozen_networks()]
        return PathReader.of(self, networks)

    def _has_prior(self) -> bool:
        return self.delay_actor or self.prior_network is not None

    def _frozen_networks(self) -> list[TensorDictModuleBase]:
        return [] if self.prior_network is None else [self.prior_network]

    def _rule(self, name: str) -> Rule:
        return WITHOUT_PRIOR if name == "prior_coeff" and not self._has_prior() else RULES[name]


def check_networks(
    actor: TensorDictModuleBase, value: TensorDictModuleBase, **other_policies: TensorDictModuleBase | None
) -> None:
    for name, policy in {"actor_network": actor, **other_policies}.items():
        if policy is not None and not hasattr(policy, "get_dist"):
            raise TypeError(
                f"{name} must have get_dist, as a ProbabilisticActor does; got {type(policy).__name__}"
            )
    borrowed = [key for key in value.in_keys if key in actor.out_keys and key not in actor.in_keys]
    if borrowed:
        raise ValueError(
            f"value_network reads {borrowed}, which the actor writes. It must run from observations alone: "
            "with a shared trunk, pass the trunk and the head, as get_value_operator() gives them."
        )
