"""Batch-Constrained Q-learning for discrete actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor
from torchrl.data import Composite, TensorSpec
from torchrl.objectives import ValueEstimators, distance_loss

from offpath._settings import one_of
from offpath.data.choices import ChoiceLayout, choice_layout
from offpath.estimators.base import using
from offpath.modules.bcq_policy import DiscreteBCQPolicy
from offpath.modules.distributions import Choices
from offpath.modules.encoders import GivenEncoder, encoded
from offpath.modules.networks import readouts
from offpath.modules.scoring import stored_action
from offpath.modules.soft_q import permitted
from offpath.modules.specs import ACTION_MASK_KEY, discrete_action, read_specs
from offpath.modules.wiring import observation_keys_after
from offpath.objectives.base import Loss, Terms
from offpath.objectives.transitions import TransitionReader, Transitions, refuse_recurrent, td0_target


class DiscreteBCQLoss(Loss):
    """Discrete BCQ (Fujimoto et al. 2019): double DQN over the actions that the data makes likely.

        a' = argmax of Q(s', ·) over {a : G(a|s') / max G(·|s') > threshold}
        y = r + γ Q_target(s', a')

    `loss_qvalue` regresses Q to y. `loss_imitation` is G's cross-entropy plus a penalty on its logits.
    The target network needs `SoftUpdate` or `HardUpdate`.

    Args:
        qvalue_network: writes "action_value", one Q an action.
        imitation_network: G; writes "logits", one an action.
        encoder_network: reads observations, and writes what Q and G read. Both terms train it, and Q's
            target reads a lagged copy.
        action_spec: the unbatched spec, which says whether `policy()` writes one-hot actions. Without it
            the policy writes indices.
        threshold: from 0, which is Q-learning, to below 1, which is cloning. Schedulable by assignment.
        logit_penalty: the weight of the mean squared logit. Schedulable.
        delay_qvalue: whether Q has a target copy.
        loss_function: Q's "smooth_l1", "l2" or "l1".
        reduction: "mean", "sum", or "none" for one entry a step.
        use_prioritized_weights: weight steps by "priority_weight" where the batch has it.

    Examples:
        >>> from offpath.envs import Copy
        >>> from torchrl.objectives import SoftUpdate
        >>> env = Copy(batch_size=4)
        >>> loss = DiscreteBCQLoss.from_specs(env.observation_spec, env.action_spec)
        >>> updater = SoftUpdate(loss, tau=0.005)
        >>> out = loss(env.rollout(20, break_when_any_done=False))
        >>> (out["loss_qvalue"] + out["loss_imitation"]).backward()
    """

    @dataclass
    class _AcceptedKeys:
        action: NestedKey = "action"
        action_value: NestedKey = "action_value"
        logits: NestedKey = "logits"
        action_mask: NestedKey = ACTION_MASK_KEY
        reward: NestedKey = "reward"
        done: NestedKey = "done"
        terminated: NestedKey = "terminated"
        priority: NestedKey = "td_error"
        priority_weight: NestedKey = "priority_weight"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys
    default_value_estimator = ValueEstimators.TD0
    _estimators = (ValueEstimators.TD0,)
    _schedulable_buffers = frozenset({"threshold", "logit_penalty"})

    qvalue_network: TensorDictModuleBase
    imitation_network: TensorDictModuleBase
    qvalue_network_params: TensorDictParams
    imitation_network_params: TensorDictParams
    target_qvalue_network_params: TensorDictParams
    target_imitation_network_params: TensorDictParams
    actor_network: DiscreteBCQPolicy
    encoder_network: TensorDictModuleBase | None = None
    encoder_network_params: TensorDictParams
    target_encoder_network_params: TensorDictParams

    def __init__(
        self,
        qvalue_network: TensorDictModuleBase,
        imitation_network: TensorDictModuleBase,
        *,
        encoder_network: TensorDictModuleBase | None = None,
        action_spec: TensorSpec | None = None,
        threshold: float = 0.3,
        logit_penalty: float = 0.01,
        delay_qvalue: bool = True,
        loss_function: str = "smooth_l1",
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
    ) -> None:
        super().__init__(qvalue_network, reduction, use_prioritized_weights)
        self._add_network(qvalue_network, "qvalue_network", target=delay_qvalue)
        self._add_network(imitation_network, "imitation_network")
        if encoder_network is not None:
            self._add_network(encoder_network, "encoder_network", target=delay_qvalue)
        refuse_recurrent(**{name: getattr(self, name) for name in self._network_names})
        self._add_coefficient("threshold", threshold)
        self._add_coefficient("logit_penalty", logit_penalty)
        self.loss_function = one_of("loss_function", loss_function, "l2", "l1", "smooth_l1")
        self.tensor_keys.action, layout = discrete_action(action_spec, qvalue_network)
        # Unregistered, since it only wraps the networks.
        self.__dict__["actor_network"] = DiscreteBCQPolicy(
            qvalue_network, imitation_network, self.threshold, layout, encoder_network
        )
        self.out_keys = [
            *("loss_qvalue", "loss_imitation"),
            *("pred_value", "target_value", "allowed_share", "log_prob"),
        ]
        self.make_value_estimator()

    @classmethod
    def from_specs(
        cls,
        observation_spec: TensorSpec,
        action_spec: TensorSpec,
        *,
        hidden: Sequence[int] | None = None,
        encoder: GivenEncoder = None,
        **options: Any,
    ) -> Self:
        """The loss with two ReLU networks, by default (256, 256). `options` go to the constructor.

        Images go through a `ConvNet`, or through `encoder`, which becomes the `encoder_network`.
        """
        shared, specs = encoded(read_specs(observation_spec, action_spec), encoder)
        size = sum(choice_layout(specs.action_spec).sizes)
        networks = readouts(specs, hidden, False, {"action_value": size, "logits": size})
        return cls(
            *networks,
            encoder_network=shared,
            action_spec=Composite({specs.action_key: specs.action_spec}),
            **options,
        )

    @property
    def in_keys(self) -> list[NestedKey]:
        return self._reader().in_keys

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The two terms, then detached metrics. Writes each step's priority to `tensordict`."""
        batch = self._reader().read(tensordict)
        loss_qvalue, qvalue_metrics = self._qvalue_term(batch)
        loss_imitation, imitation_metrics = self._imitation_term(batch)
        losses = {"loss_qvalue": loss_qvalue, "loss_imitation": loss_imitation}
        return self._output(tensordict, losses | qvalue_metrics | imitation_metrics)

    def qvalue_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """Q's term, with its metrics and "td_error"."""
        return self._qvalue_term(self._reader().read(tensordict))

    def imitation_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """G's term and its metrics."""
        return self._imitation_term(self._reader().read(tensordict))

    def _qvalue_term(self, batch: Transitions) -> tuple[Tensor, Terms]:
        policy = self.actor_network
        with using(self.qvalue_network_params, self.qvalue_network):
            qvalue = self._at_stored(batch, *policy.qvalues(batch.observations))
            with torch.no_grad(), using(self.imitation_network_params, self.imitation_network):
                next_qvalues, _ = policy.qvalues(batch.following)
                allowed = policy.allowed(batch.following, next_qvalues)
        with torch.no_grad(), using(self.target_qvalue_network_params, self.qvalue_network):
            best = next_qvalues.where(allowed, -torch.inf).argmax(-1, keepdim=True)
            lagged = batch.following if batch.lagged is None else batch.lagged
            next_value = policy.qvalues(lagged)[0].gather(-1, best).squeeze(-1)
            target = td0_target(self, batch.rows, next_value)
        return batch.reduce.term(distance_loss(qvalue, target, self.loss_function)), {
            "pred_value": batch.reduce.metric(qvalue),
            "target_value": batch.reduce.metric(target),
            "allowed_share": batch.reduce.metric(allowed.mean(-1, dtype=target.dtype)),
            "td_error": batch.reduce.each((qvalue.detach() - target).square()),
        }

    def _imitation_term(self, batch: Transitions) -> tuple[Tensor, Terms]:
        policy = self.actor_network
        with using(self.imitation_network_params, self.imitation_network):
            logits, layout = policy.logits(batch.observations)
        log_prob = self._at_stored(batch, policy.masked(batch.observations, logits).log_softmax(-1), layout)
        loss = batch.reduce.term(self.logit_penalty * logits.square().mean(-1) - log_prob)
        return loss, {"log_prob": batch.reduce.metric(log_prob)}

    def _at_stored(self, batch: Transitions, scores: Tensor, layout: ChoiceLayout) -> Tensor:
        """The score of each step's stored action."""
        keys, choices = self.tensor_keys, Choices(scores, layout)
        action = stored_action(batch.rows, keys.action, choices.stored_shapes())
        if batch.guard is not None:
            mask = permitted(batch.rows, keys.action_mask, scores)
            batch.guard.choices(keys.action, action, layout, batch.rows.ndim, mask)
        return scores.gather(-1, choices.indices(action)).squeeze(-1)

    def _reader(self) -> TransitionReader:
        heads = self.qvalue_network, self.imitation_network
        return TransitionReader(self, self._observed, heads, action_masks=[self.tensor_keys.action_mask])

    def _bind(self) -> None:
        self._observed = observation_keys_after(self.encoder_network, self._networks())
        policy, keys = self.actor_network, self.tensor_keys
        policy.threshold, policy.out_keys = self.threshold, [keys.action]
        policy.action_value_key, policy.logits_key, policy.mask_key = (
            keys.action_value,
            keys.logits,
            keys.action_mask,
        )
