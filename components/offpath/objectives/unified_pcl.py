"""Unified PCL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModuleBase, TensorDictSequential, dispatch
from torch import Tensor
from torchrl.data import Composite, TensorSpec

from offpath._settings import POSITIVE, RULES, Rule, checked
from offpath.data.entries import as_batch, unique
from offpath.estimators import Estimators
from offpath.estimators.base import using
from offpath.estimators.path_reader import PathReader
from offpath.estimators.soft_path import PATH_LENGTH, TEMPERATURE
from offpath.modules.encoders import GivenEncoder
from offpath.modules.networks import soft_qvalue
from offpath.modules.soft_q import SoftmaxHead, SoftQPolicy, SoftValueHead
from offpath.modules.specs import ACTION_MASK_KEY, discrete_action, read_specs
from offpath.objectives.base import Loss, Terms
from offpath.objectives.path_terms import ESTIMATOR_SETTINGS, OUT_KEYS, path_terms, with_metrics
from offpath.objectives.reduction import weight_keys


class UnifiedPCLLoss(Loss):
    """PCL with one network for discrete actions: V = τ · logsumexp(Q / τ) and π = softmax(Q / τ).

    `loss_actor` carries the gradient that comes through π and `loss_value` the one through V.

    Args:
        qvalue_network: writes Q as "action_value": [..., n], or for several heads [..., heads, n] or the
            heads side by side.
        action_spec: the unbatched spec. It says whether `policy()` writes one-hot actions, and the sizes
            of heads that lie side by side. Without it the policy writes indices.
        temperature: τ, above 0. Schedulable by assignment.
        delay_value: take V at a path's end from a lagged Q; needs a target updater.

    The other arguments are as for `PCLLoss`. An "action_mask" in the batch limits both π and V.

    Examples:
        >>> from offpath.envs import Copy
        >>> env = Copy(batch_size=4)
        >>> loss = UnifiedPCLLoss.from_specs(env.observation_spec, env.action_spec, temperature=0.01)
        >>> out = loss(env.rollout(20, loss.policy(), break_when_any_done=False))
        >>> (out["loss_actor"] + out["loss_value"]).backward()
    """

    @dataclass
    class _AcceptedKeys:
        action: NestedKey = "action"
        action_value: NestedKey = "action_value"
        action_mask: NestedKey = ACTION_MASK_KEY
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
    _schedulable_buffers = frozenset({"temperature", "critic_coeff"})

    qvalue_network: TensorDictModuleBase
    qvalue_network_params: TensorDictParams
    target_qvalue_network_params: TensorDictParams
    _softmax: SoftmaxHead
    sequence_model = False
    check_actions = True

    def __init__(
        self,
        qvalue_network: TensorDictModuleBase,
        *,
        action_spec: TensorSpec | None = None,
        temperature: float = TEMPERATURE,
        path_length: int = PATH_LENGTH,
        critic_coeff: float = 1.0,
        delay_value: bool = False,
        clip_residual: float | None = None,
        front_padding: bool = False,
        sequence_model: bool = False,
        time_dim: int | None = None,
        compare_observations: bool = True,
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
    ) -> None:
        super().__init__(qvalue_network, reduction, use_prioritized_weights)
        self._add_network(qvalue_network, "qvalue_network", target=delay_value)
        self._add_coefficient("temperature", temperature)
        self._add_coefficient("critic_coeff", critic_coeff)
        self.path_length, self.front_padding, self.clip_residual = path_length, front_padding, clip_residual
        self.sequence_model, self.time_dim = sequence_model, time_dim
        self.delay_value, self.compare_observations = delay_value, compare_observations
        self.out_keys = list(OUT_KEYS)
        self.tensor_keys.action, layout = discrete_action(action_spec, qvalue_network)
        self.__dict__["_softmax"] = SoftmaxHead(self.temperature, layout)
        self._build_heads()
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
        temperature: float = TEMPERATURE,
        **options: Any,
    ) -> Self:
        """The loss with a default network, built as by `PCLLoss.from_specs`, that writes Q = τ · logits."""
        specs = read_specs(observation_spec, action_spec)
        network = soft_qvalue(
            specs, hidden, recurrent, checked("temperature", temperature, POSITIVE), embedding_scale, encoder
        )
        action_spec = Composite({specs.action_key: specs.action_spec})
        return cls(network, action_spec=action_spec, temperature=temperature, **options)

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

    def set_keys(self, **kwargs: NestedKey | None) -> None:
        super().set_keys(**kwargs)
        self._build_heads()
        self.value_estimator.__dict__.update(
            actor_network=self.actor_network, value_network=self.value_network
        )
        self._forward_value_estimator_keys()

    def _terms(self, tensordict: TensorDictBase) -> Terms:
        keys, network = self.tensor_keys, self.value_network
        batch = as_batch(tensordict, keys.reward)
        paths = self._reader().read(batch, self.time_dim)
        with using(self.qvalue_network_params, self.qvalue_network):
            outputs = paths.run(self.qvalue_network)
            policy = self._softmax.implied(outputs)
            log_prob = paths.score(policy, keys.action)
            value = paths.at_steps(outputs.set(keys.value, policy.value), keys.value)
            if not self.delay_value:
                _, end_value = paths.values(network, keys.value, outputs)
        if self.delay_value:
            with torch.no_grad(), using(self.target_qvalue_network_params, self.qvalue_network):
                _, end_value = paths.values(network, keys.value, paths.run(network))
        reward = paths.reward.to(value.dtype)
        return path_terms(
            self, batch, paths, reward=reward, log_prob=log_prob, value=value, end_value=end_value
        )

    def _build_heads(self) -> None:
        keys, softmax = self.tensor_keys, self._softmax
        softmax.in_keys, softmax.out_keys, softmax.mask_key = (
            [keys.action_value],
            [keys.action],
            keys.action_mask,
        )
        self.optional_observations = [keys.action_mask]
        # Unregistered, since these only wrap the Q network.
        self.__dict__.update(
            actor_network=SoftQPolicy(self.qvalue_network, softmax),
            value_network=TensorDictSequential(self.qvalue_network, SoftValueHead(softmax, keys.value)),
        )

    def _reader(self) -> PathReader:
        # The heads add no input, and would ask the batch for Q if its key were wrong.
        return PathReader.of(self, [self.qvalue_network])

    def _bind(self) -> None:
        super()._bind()
        self._softmax.temperature = self.temperature

    def _rule(self, name: str) -> Rule:
        return POSITIVE if name == "temperature" else RULES[name]
