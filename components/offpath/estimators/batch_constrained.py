"""BCQ's target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives.value import ValueEstimatorBase

from offpath._torchrl import register_value_estimator
from offpath.data.checks import real_rows_guard
from offpath.data.entries import column, end_flags, next_entries, per_step, under_next, unique
from offpath.data.guard import can_read_back, is_numeric
from offpath.estimators.base import Estimator, Estimators, using
from offpath.functional import candidate_value
from offpath.modules.bcq_policy import repeat_rows
from offpath.modules.wiring import observation_keys

NUM_CANDIDATES = 10
MIN_Q_WEIGHT = 0.75


@register_value_estimator(Estimators.BATCH_CONSTRAINED, default_kwargs={"gamma": 0.99})
class BatchConstrainedEstimator(Estimator):
    """The soft clipped double-Q target over candidate actions a_i at the next state.

        value_target = r + γ · max_i [λ min_j Q_j(s', a_i) + (1 - λ) max_j Q_j(s', a_i)]

    The second term is 0 after `terminated`. "advantage" is `value_target` minus the first critic's Q(s, a).

    Args:
        gamma: the discount γ.
        value_network: a critic or a sequence of critics. With None, the batch holds Q(s, a) under the value
            key, and under "next" the candidates' values, as [*batch, candidates, critics].
        proposal_network: writes a freshly drawn action for each row; needed with critics.
        num_candidates: by default 10, or that of the loss which is given this estimator.
        min_q_weight: λ; by default 0.75, or that of the loss.
        differentiable: whether the outputs carry gradients.

    Examples:
        >>> from tensordict import TensorDict
        >>> candidates = torch.tensor([[[0.0, 8.0], [3.0, 3.0]]])
        >>> outcome = dict(state_action_value=candidates, reward=torch.ones(1, 1), done=torch.zeros(1, 1))
        >>> BatchConstrainedEstimator(gamma=0.5).value_estimate(TensorDict(next=outcome, batch_size=1))
        tensor([[2.5000]])
    """

    @dataclass
    class _AcceptedKeys(ValueEstimatorBase._AcceptedKeys):
        value: NestedKey = "state_action_value"

    default_keys = _AcceptedKeys
    min_q_weight: Tensor
    proposal_network: TensorDictModuleBase

    def __init__(
        self,
        *,
        gamma: float | Tensor = 0.99,
        value_network: TensorDictModuleBase | Sequence[TensorDictModuleBase] | None = None,
        proposal_network: TensorDictModuleBase | None = None,
        num_candidates: int | None = None,
        min_q_weight: float | None = None,
        differentiable: bool = False,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if (value_network is None) != (proposal_network is None):
            raise ValueError("give both value_network and proposal_network, or neither")
        critics = list(value_network) if isinstance(value_network, list | tuple) else [value_network]
        super().__init__(gamma, critics[0], differentiable, device, dtype)
        # Unregistered like the value network, since the estimator owns no parameters.
        self.__dict__["proposal_network"] = proposal_network
        self.critics: list[TensorDictModuleBase] = [] if value_network is None else critics
        self.num_candidates = self._setting("num_candidates", num_candidates, NUM_CANDIDATES)
        weight = float(self._setting("min_q_weight", min_q_weight, MIN_Q_WEIGHT))
        self.register_buffer("min_q_weight", self.gamma.new_tensor(weight), persistent=False)

    @property
    def in_keys(self) -> list[NestedKey]:
        keys = self.tensor_keys
        before, after = (
            (self.value_network.in_keys, self._observed()) if self.critics else ([keys.value],) * 2
        )
        outcome = map(under_next, (*after, keys.reward, keys.done, keys.terminated))
        return unique([*before, *after, *outcome, keys.steps_to_next_obs])

    def forward(
        self,
        tensordict: TensorDictBase,
        *,
        params: TensorDictBase | None = None,
        target_params: TensorDictBase | None = None,
    ) -> TensorDictBase:
        """Write "value_target" and "advantage". Parameters, if given, are stacked along the critics."""
        keys = self.tensor_keys
        with torch.set_grad_enabled(self.differentiable and torch.is_grad_enabled()):
            target = self.value_estimate(tensordict, params if target_params is None else target_params)
            value = (
                self._qvalues(tensordict, params)[..., 0]
                if self.critics
                else per_step(tensordict, keys.value)
            )
            return tensordict.set(keys.value_target, target).set(keys.advantage, target - value.unsqueeze(-1))

    def value_estimate(
        self,
        tensordict: TensorDictBase,
        target_params: TensorDictBase | None = None,
        next_value: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """The targets as [*batch, 1]. `next_value`, if given, is [*batch, candidates, critics]."""
        keys = self.tensor_keys
        with torch.set_grad_enabled(self.differentiable and torch.is_grad_enabled()):
            if next_value is None:
                next_value = self._candidate_qvalues(tensordict, target_params)
            if next_value.shape[:-2] != tensordict.shape or next_value.ndim < 2:
                raise ValueError(
                    f"{under_next(keys.value)!r} has shape {tuple(next_value.shape)}, "
                    f"expected {tuple(tensordict.shape)} followed by (candidates, critics)"
                )
            _, terminated = end_flags(tensordict, keys.done, keys.terminated)
            ends = [under_next(keys.done), under_next(keys.terminated)]
            if any(is_numeric(tensordict.get(key, None)) for key in ends) and can_read_back(terminated):
                real_rows_guard(tensordict).flags(tensordict, ends)
            discount = self.gamma
            if tensordict.get(keys.steps_to_next_obs, None) is not None:
                steps = per_step(tensordict, keys.steps_to_next_obs)
                if can_read_back(steps):
                    reason = "a number of steps is at least 0"
                    real_rows_guard(tensordict).refuse(keys.steps_to_next_obs, steps, steps < 0, reason)
                discount = discount**steps
            future = torch.where(terminated, 0, discount * candidate_value(next_value, self.min_q_weight))
            return (column(tensordict, under_next(keys.reward)).to(future.dtype) + future).unsqueeze(-1)

    def _observed(self) -> list[NestedKey]:
        return observation_keys([self.proposal_network, *self.critics], *self.proposal_network.out_keys)

    def _candidate_qvalues(self, tensordict: TensorDictBase, params: TensorDictBase | None) -> Tensor:
        if not self.critics:
            if (stored := tensordict.get(key := under_next(self.tensor_keys.value), None)) is None:
                raise KeyError(
                    f"{key!r} is missing, and this estimator has no critics to compute it; a loss's own has "
                    "none. Store the candidates' values there, or give value_network and proposal_network."
                )
            return stored
        rows = repeat_rows(next_entries(tensordict, self._observed()), self.num_candidates)
        qvalues = self._qvalues(self.proposal_network(rows), params)
        return qvalues.reshape(*tensordict.shape, self.num_candidates, -1)

    def _qvalues(self, rows: TensorDictBase, params: TensorDictBase | None) -> Tensor:
        members = [(critic, None) for critic in self.critics]
        if params is not None:
            members = [(self.value_network, each) for each in (params.unbind(0) if params.ndim else [params])]
        qvalues = []
        for critic, weights in members:
            with using(weights, critic):
                qvalues.append(per_step(critic(rows.select(*critic.in_keys)), self.tensor_keys.value))
        return torch.stack(qvalues, dim=-1)
