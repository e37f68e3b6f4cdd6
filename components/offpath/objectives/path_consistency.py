"""The maths that PCL and Unified PCL share."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from offpath.data.boundaries import behind
from offpath.data.entries import per_step, unique
from offpath.estimators import Estimators
from offpath.estimators.path_batch import PathBatch, PathReader
from offpath.functional import path_returns
from offpath.objectives.base import Loss, Terms, masked


class PathConsistencyLoss(Loss):
    default_value_estimator = Estimators.SOFT_PATH
    _estimators = (Estimators.SOFT_PATH,)
    _estimator_settings = (
        "temperature",
        "path_length",
        "time_dim",
        "compare_observations",
        "loss_mask_key",
        "optional_observations",
        "check_actions",
    )
    _schedulable_buffers = frozenset({"temperature", "critic_coeff"})

    actor_network: TensorDictModuleBase
    value_network: TensorDictModuleBase
    # What remains of the value network once the actor has run, if they share a trunk.
    _value_head: TensorDictModuleBase | None
    check_actions = True

    def __init__(
        self,
        network: nn.Module,
        *,
        temperature: float,
        path_length: int,
        critic_coeff: float,
        delay_value: bool,
        clip_residual: float | None,
        front_padding: bool,
        time_dim: int | None,
        compare_observations: bool,
        reduction: str,
        use_prioritized_weights: str | bool,
    ) -> None:
        super().__init__(network, reduction, use_prioritized_weights)
        self._add_coefficient("temperature", temperature)
        self._add_coefficient("critic_coeff", critic_coeff)
        self.path_length = path_length
        self.delay_value = delay_value
        self.clip_residual = clip_residual
        self.front_padding = front_padding
        self.time_dim = time_dim
        self.compare_observations = compare_observations
        self.optional_observations: list[NestedKey] = []
        self.out_keys = ["loss_actor", "loss_value", "residual", "pred_value", "log_prob", "path_length"]

    @property
    def in_keys(self) -> list[NestedKey]:
        return unique([*self._reader().in_keys, *self._weight_keys()])

    def actor_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The policy's term and the metrics. `forward` gives both terms for the price of one."""
        return self._one_term(tensordict, "loss_actor")

    def value_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The value's term and the metrics."""
        return self._one_term(tensordict, "loss_value")

    def _one_term(self, tensordict: TensorDictBase, name: str) -> tuple[Tensor, Terms]:
        terms = self._terms(self._as_batch(tensordict))
        return terms[name], {key: value for key, value in terms.items() if not key.startswith("loss")}

    def _terms(self, batch: TensorDictBase) -> Terms:
        paths = self._reader().read(batch, self.time_dim)
        log_prob, value, end_value = self._evaluate(paths)
        reward = paths.reward.to(value.dtype) - self._prior_penalty(paths, log_prob.detach())
        every_length, nothing = self.front_padding, torch.zeros_like(reward)
        target = self.value_estimator.path_targets(
            reward, log_prob.detach(), end_value, paths.continues, every_length=every_length
        )
        path_log_prob = path_returns(
            log_prob, nothing, paths.continues, self.gamma, self.path_length, every_length=every_length
        )
        if not every_length:
            target, path_log_prob = target.unsqueeze(-1), path_log_prob.unsqueeze(-1)
        scale = self._path_scales(paths, target)
        residual = torch.where(scale > 0, scale * (target - value.unsqueeze(-1)), 0)

        # The paper's policy step is C · ∇log π, where the gradient of C²/2 would have a factor τ.
        step = residual.detach()
        if self.clip_residual is not None:
            step = step.clamp(-self.clip_residual, self.clip_residual)
        loss_actor = -(step * scale * path_log_prob).sum(-1)
        # C²/2, or Huber's loss under a clip: either way its gradient is `step` · ∇C.
        loss_value = self.critic_coeff * (step * (residual - step / 2)).sum(-1)

        starts = paths.restore(paths.starts)
        weights = self._weights(batch, starts)
        whole = residual[..., -1].detach()
        length = path_returns(nothing + 1, nothing, paths.continues, 1.0, self.path_length)
        return {
            "loss_actor": self._reduced(paths.restore(loss_actor), starts, weights),
            "loss_value": self._reduced(paths.restore(loss_value), starts, weights),
            "residual": self._metric(whole.square(), paths.starts).sqrt(),
            "pred_value": self._metric(value, paths.starts),
            "log_prob": self._metric(log_prob, paths.starts),
            "path_length": self._metric(length, paths.starts),
            "td_error": masked(paths.restore(whole.square()), starts),
        }

    def _path_scales(self, paths: PathBatch, like: Tensor) -> Tensor:
        """The factor on each path's residual: 1 for a whole path, γ^k for a prefix k steps short of it."""
        shortfall = torch.arange(like.shape[-1] - 1, -1, -1, device=like.device)
        first = paths.starts & ~behind(paths.linked)
        used = torch.where(shortfall == 0, paths.starts.unsqueeze(-1), first.unsqueeze(-1))
        return used * self.gamma.to(like.dtype) ** shortfall

    def _evaluate(self, paths: PathBatch) -> tuple[Tensor, Tensor, Tensor]:
        """log π, and V before and after each step."""
        keys = self.tensor_keys
        with self._using_actor():
            log_prob, outputs = paths.log_prob(self.actor_network, keys.action)
        with self._using_value(target=False):
            shared = None if self._value_head is None else self._value_head(outputs)
            if self.delay_value:
                outputs = self.value_network(paths.steps.copy()) if shared is None else shared
                value = per_step(outputs, keys.value)
            else:
                value, end_value = paths.values(self.value_network, keys.value, shared)
        if self.delay_value:
            with torch.no_grad(), self._using_value(target=True):
                _, end_value = paths.values(self.value_network, keys.value)
        return log_prob, value, end_value

    def _reader(self) -> PathReader:
        networks = [self.actor_network, self.value_network, *self._other_networks()]
        return PathReader(
            networks,
            self.actor_network,
            self.tensor_keys,
            self.loss_mask_key,
            self.compare_observations,
            self.optional_observations,
            check_actions=self.check_actions,
        )

    def _other_networks(self) -> list[TensorDictModuleBase]:
        return []

    def _prior_penalty(self, paths: PathBatch, log_prob: Tensor) -> Tensor | float:
        return 0.0

    def _using_actor(self) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def _using_value(self, target: bool) -> AbstractContextManager[Any]:
        raise NotImplementedError
