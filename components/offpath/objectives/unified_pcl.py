"""Unified PCL."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from tensordict import NestedKey, TensorDictParams
from tensordict.nn import TensorDictModuleBase, TensorDictSequential
from torchrl.data import Composite, TensorSpec

from offpath._settings import POSITIVE, RULES, Rule, checked
from offpath.estimators.base import using
from offpath.estimators.path_batch import PathReader
from offpath.estimators.soft_path import PATH_LENGTH, TEMPERATURE
from offpath.modules.networks import soft_qvalue
from offpath.modules.soft_q import SoftmaxHead, SoftQPolicy, SoftValueHead
from offpath.modules.specs import ACTION_MASK_KEY, discrete_action, read_specs
from offpath.objectives.path_consistency import PathConsistencyLoss


class UnifiedPCLLoss(PathConsistencyLoss):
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

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys
    _rules: ClassVar[dict[str, Rule]] = {**RULES, "temperature": POSITIVE}

    qvalue_network: TensorDictModuleBase
    qvalue_network_params: TensorDictParams
    target_qvalue_network_params: TensorDictParams
    _softmax: SoftmaxHead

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
        time_dim: int | None = None,
        compare_observations: bool = True,
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
    ) -> None:
        super().__init__(
            qvalue_network,
            temperature=temperature,
            path_length=path_length,
            critic_coeff=critic_coeff,
            delay_value=delay_value,
            clip_residual=clip_residual,
            front_padding=front_padding,
            time_dim=time_dim,
            compare_observations=compare_observations,
            reduction=reduction,
            use_prioritized_weights=use_prioritized_weights,
        )
        self._add_network(qvalue_network, "qvalue_network", target=delay_value)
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
        temperature: float = TEMPERATURE,
        **options: Any,
    ) -> Self:
        """The loss with a default network, sized as by `PCLLoss.from_specs`, that writes Q = τ · logits."""
        specs = read_specs(observation_spec, action_spec)
        network = soft_qvalue(
            specs, hidden, recurrent, checked("temperature", temperature, POSITIVE), embedding_scale
        )
        action_spec = Composite({specs.action_key: specs.action_spec})
        return cls(network, action_spec=action_spec, temperature=temperature, **options)

    def set_keys(self, **kwargs: NestedKey | None) -> None:
        super().set_keys(**kwargs)
        self._build_heads()
        self.value_estimator.__dict__.update(
            actor_network=self.actor_network, value_network=self.value_network
        )
        self._forward_value_estimator_keys()

    def _build_heads(self) -> None:
        keys, softmax = self.tensor_keys, self._softmax
        softmax.in_keys, softmax.out_keys, softmax.mask_key = (
            [keys.action_value],
            [keys.action],
            keys.action_mask,
        )
        self.optional_observations = [keys.action_mask]
        head = SoftValueHead(softmax, keys.value)
        # Unregistered, since these only wrap the Q network.
        self.__dict__.update(
            _value_head=head,
            actor_network=SoftQPolicy(self.qvalue_network, softmax),
            value_network=TensorDictSequential(self.qvalue_network, head),
        )

    def _reader(self) -> PathReader:
        # The heads add no input, and would ask the batch for Q if its key were wrong.
        return replace(super()._reader(), networks=[self.qvalue_network])

    def _bind(self) -> None:
        super()._bind()
        self._softmax.temperature = self.temperature

    def _using_actor(self) -> AbstractContextManager[Any]:
        return self._using_value(target=False)

    def _using_value(self, target: bool) -> AbstractContextManager[Any]:
        params = self.target_qvalue_network_params if target else self.qvalue_network_params
        return using(params, self.qvalue_network)
