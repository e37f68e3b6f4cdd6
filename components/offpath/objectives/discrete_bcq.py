"""Batch-Constrained Q-learning for discrete actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import Composite, TensorSpec
from torchrl.objectives import ValueEstimators

from offpath.data.choices import ChoiceLayout, choice_layout
from offpath.data.entries import end_flags, under_next
from offpath.data.guard import Guard, is_numeric
from offpath.estimators.base import using
from offpath.modules.bcq_policy import DiscreteBCQPolicy
from offpath.modules.distributions import Choices
from offpath.modules.networks import readouts
from offpath.modules.scoring import stored_action
from offpath.modules.soft_q import permitted
from offpath.modules.specs import ACTION_MASK_KEY, discrete_action, read_specs
from offpath.objectives.base import Terms
from offpath.objectives.transitions import TransitionLoss, Transitions


class DiscreteBCQLoss(TransitionLoss):
    """Discrete BCQ (Fujimoto et al. 2019): double DQN over the actions that the data makes likely.

        a' = argmax of Q(s', ·) over {a : G(a|s') / max G(·|s') > threshold}
        y = r + γ Q_target(s', a')

    `loss_qvalue` regresses Q to y. `loss_imitation` is G's cross-entropy plus a penalty on its logits.
    The target network needs `SoftUpdate` or `HardUpdate`.

    Args:
        qvalue_network: writes "action_value", one Q an action.
        imitation_network: G; writes "logits", one an action.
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

    def __init__(
        self,
        qvalue_network: TensorDictModuleBase,
        imitation_network: TensorDictModuleBase,
        *,
        action_spec: TensorSpec | None = None,
        threshold: float = 0.3,
        logit_penalty: float = 0.01,
        delay_qvalue: bool = True,
        loss_function: str = "smooth_l1",
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
    ) -> None:
        super().__init__(qvalue_network, loss_function, reduction, use_prioritized_weights)
        self._add_network(qvalue_network, "qvalue_network", target=delay_qvalue)
        self._add_network(imitation_network, "imitation_network")
        self._refuse_recurrent()
        self._add_coefficient("threshold", threshold)
        self._add_coefficient("logit_penalty", logit_penalty)
        self.tensor_keys.action, layout = discrete_action(action_spec, qvalue_network)
        # Unregistered, since it only wraps the networks.
        self.__dict__["actor_network"] = DiscreteBCQPolicy(
            qvalue_network, imitation_network, self.threshold, layout
        )
        self.out_keys = [
            "loss_qvalue",
            "loss_imitation",
            "pred_value",
            "target_value",
            "allowed_share",
            "log_prob",
        ]
        self.make_value_estimator()

    @classmethod
    def from_specs(
        cls,
        observation_spec: TensorSpec,
        action_spec: TensorSpec,
        *,
        hidden: Sequence[int] | None = None,
        **options: Any,
    ) -> Self:
        """The loss with two ReLU networks, by default (256, 256). `options` go to the constructor."""
        specs = read_specs(observation_spec, action_spec)
        size = sum(choice_layout(specs.action_spec).sizes)
        networks = readouts(specs, hidden, False, {"action_value": size, "logits": size})
        return cls(*networks, action_spec=Composite({specs.action_key: specs.action_spec}), **options)

    def qvalue_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """Q's term, with its metrics and "td_error"."""
        return self._qvalue_term(self._read(tensordict))

    def imitation_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """G's term and its metrics."""
        return self._imitation_term(self._read(tensordict))

    def _terms(self, batch: TensorDictBase) -> Terms:
        transitions = self._read(batch)
        loss_qvalue, qvalue_metrics = self._qvalue_term(transitions)
        loss_imitation, imitation_metrics = self._imitation_term(transitions)
        return (
            {"loss_qvalue": loss_qvalue, "loss_imitation": loss_imitation}
            | qvalue_metrics
            | imitation_metrics
        )

    def _qvalue_term(self, batch: Transitions) -> tuple[Tensor, Terms]:
        policy = self.actor_network
        with using(self.qvalue_network_params, self.qvalue_network):
            qvalues, layout = policy.qvalues(batch.observations)
            with torch.no_grad(), using(self.imitation_network_params, self.imitation_network):
                next_qvalues, _ = policy.qvalues(batch.following)
                allowed = policy.allowed(batch.following, next_qvalues)
        with torch.no_grad(), using(self.target_qvalue_network_params, self.qvalue_network):
            best = next_qvalues.where(allowed, -torch.inf).argmax(-1, keepdim=True)
            target = self._target(batch.rows, policy.qvalues(batch.following)[0].gather(-1, best))
        loss, metrics = self._regression(batch, self._at_stored(batch, qvalues, layout).unsqueeze(0), target)
        share = allowed.mean(-1, dtype=target.dtype)
        return loss, metrics | {"allowed_share": self._metric(share, batch.counted)}

    def _imitation_term(self, batch: Transitions) -> tuple[Tensor, Terms]:
        policy = self.actor_network
        with using(self.imitation_network_params, self.imitation_network):
            logits, layout = policy.logits(batch.observations)
        log_prob = self._at_stored(batch, policy.masked(batch.observations, logits).log_softmax(-1), layout)
        loss = self._reduced(
            self.logit_penalty * logits.square().mean(-1) - log_prob, batch.counted, batch.weights
        )
        return loss, {"log_prob": self._metric(log_prob, batch.counted)}

    def _at_stored(self, batch: Transitions, scores: Tensor, layout: ChoiceLayout) -> Tensor:
        """The score of each step's stored action."""
        keys, choices = self.tensor_keys, Choices(scores, layout)
        action = stored_action(batch.rows, keys.action, choices.stored_shapes())
        if batch.guard is not None:
            mask = permitted(batch.rows, keys.action_mask, scores)
            batch.guard.choices(keys.action, action, layout, batch.rows.ndim, mask)
        return scores.gather(-1, choices.indices(action)).squeeze(-1)

    def _check_flags(self, batch: TensorDictBase, guard: Guard) -> None:
        super()._check_flags(batch, guard)
        keys = self.tensor_keys
        guard.flags(batch, [keys.action_mask])
        if is_numeric(batch.get(after := under_next(keys.action_mask), None)):
            # Nothing after a terminal step is used.
            goes_on = ~end_flags(batch, keys.done, keys.terminated)[1]
            Guard(goes_on if guard.rows is None else goes_on & guard.rows).flags(batch, [after])

    def _optional_observations(self) -> Sequence[NestedKey]:
        return [self.tensor_keys.action_mask]

    def _bind(self) -> None:
        super()._bind()
        policy, keys = self.actor_network, self.tensor_keys
        policy.threshold, policy.out_keys = self.threshold, [keys.action]
        policy.action_value_key, policy.logits_key, policy.mask_key = (
            keys.action_value,
            keys.logits,
            keys.action_mask,
        )
