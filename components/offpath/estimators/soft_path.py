"""PCL's target."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives.value import ValueEstimatorBase

from offpath._torchrl import register_value_estimator
from offpath.data.entries import under_next
from offpath.estimators.base import Estimator, Estimators, using
from offpath.estimators.path_batch import PathBatch
from offpath.estimators.path_reader import PathReader
from offpath.functional import path_returns

TEMPERATURE = 0.025
PATH_LENGTH = 10


@register_value_estimator(Estimators.SOFT_PATH, default_kwargs={"gamma": 0.99})
class SoftPathEstimator(Estimator):
    """The soft return of the path that starts at each step.

        value_target_t = Σ_{j<n} γ^j (r_{t+j} - τ log π(a_{t+j}|s_{t+j})) + γ^n V(s_{t+n})

    A path has n = `path_length` steps or ends at the first boundary, and V is 0 after `terminated`.
    "advantage" is `value_target` minus V(s_t): PCL's residual. Both are 0 where no path starts.
    Setting `check_actions` to False lets through stored actions that the policy cannot draw.

    Args:
        gamma: the discount γ.
        value_network: V. With None, values are read from the batch, before and after each step.
        actor_network: π. With None, log-probabilities are read from the batch.
        temperature: τ; by default 0.025, or that of the loss which is given this estimator.
        path_length: d; by default 10, or that of the loss.
        differentiable: whether the outputs carry gradients, through both ends of the path and through π.
        sequence_model: the networks look back along time, as for `PCLLoss`.
        time_dim: by default the dimension named "time", or else the last.
        compare_observations: also cut where the next observation differs from the following row's.

    Examples:
        >>> from tensordict import TensorDict
        >>> zeros, done = torch.zeros(3, 1), torch.tensor([[False], [False], [True]])
        >>> batch = TensorDict(
        ...     state_value=zeros, action_log_prob=torch.zeros(3), batch_size=3,
        ...     next={"state_value": zeros, "reward": torch.ones(3, 1), "done": done},
        ... )
        >>> SoftPathEstimator(gamma=0.5, path_length=2)(batch)["value_target"].flatten()
        tensor([1.5000, 1.5000, 1.0000])
    """

    @dataclass
    class _AcceptedKeys(ValueEstimatorBase._AcceptedKeys):
        action: NestedKey = "action"
        traj_ids: NestedKey = ("collector", "traj_ids")
        prompt_mask: NestedKey = "prompt_mask"

    default_keys = _AcceptedKeys
    temperature: Tensor
    actor_network: TensorDictModuleBase | None
    check_actions = True
    sequence_model = False

    def __init__(
        self,
        *,
        gamma: float | Tensor = 0.99,
        value_network: TensorDictModuleBase | None = None,
        actor_network: TensorDictModuleBase | None = None,
        temperature: float | None = None,
        path_length: int | None = None,
        differentiable: bool = False,
        sequence_model: bool | None = None,
        time_dim: int | None = None,
        compare_observations: bool | None = None,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(gamma, value_network, differentiable, device, dtype)
        # Unregistered like the value network, since the estimator owns no parameters.
        self.__dict__["actor_network"] = actor_network
        tau = float(self._setting("temperature", temperature, TEMPERATURE))
        self.register_buffer("temperature", self.gamma.new_tensor(tau), persistent=False)
        self.path_length = self._setting("path_length", path_length, PATH_LENGTH)
        self.sequence_model = self._setting("sequence_model", sequence_model, False)
        self.time_dim = self._setting("time_dim", time_dim, None)
        self.compare_observations = self._setting("compare_observations", compare_observations, True)
        self.loss_mask_key: NestedKey | None = "auto"
        self.optional_observations: list[NestedKey] = []

    @classmethod
    def for_loss(cls, loss_module: Any, **hyperparams: Any) -> "SoftPathEstimator":
        hyperparams.setdefault("actor_network", getattr(loss_module, "actor_network", None))
        return super().for_loss(loss_module, **hyperparams)

    @property
    def in_keys(self) -> list[NestedKey]:
        return self._reader().in_keys

    def forward(
        self,
        tensordict: TensorDictBase,
        *,
        params: TensorDictBase | None = None,
        target_params: TensorDictBase | None = None,
        time_dim: int | None = None,
    ) -> TensorDictBase:
        """Write "value_target" and "advantage". V runs on `params`, or at path ends `target_params`."""
        with torch.set_grad_enabled(self.differentiable and torch.is_grad_enabled()):
            target, residual = self._estimate(tensordict, params, target_params, None, time_dim)
        return tensordict.set(self.tensor_keys.value_target, target).set(self.tensor_keys.advantage, residual)

    def value_estimate(
        self,
        tensordict: TensorDictBase,
        target_params: TensorDictBase | None = None,
        next_value: Tensor | None = None,
        time_dim: int | None = None,
    ) -> Tensor:
        """The targets as [*batch, 1]. `next_value`, if given, is V after each step."""
        with torch.set_grad_enabled(self.differentiable and torch.is_grad_enabled()):
            return self._estimate(tensordict, target_params, None, next_value, time_dim)[0]

    def path_targets(
        self,
        reward: Tensor,
        log_prob: Tensor,
        next_value: Tensor,
        linked: Tensor,
        *,
        every_length: bool = False,
    ) -> Tensor:
        """The targets from plain tensors, as for `path_returns`. The losses call this."""
        soft_reward = reward - self.temperature * log_prob
        return path_returns(
            soft_reward, next_value, linked, self.gamma, self.path_length, every_length=every_length
        )

    def _reader(self) -> PathReader:
        keys = self.tensor_keys
        networks = [each for each in (self.actor_network, self.value_network) if each is not None]
        stored = [keys.sample_log_prob] if self.actor_network is None else []
        stored += [keys.value, under_next(keys.value)] if self.value_network is None else []
        optional = self.optional_observations if networks else ["observation"]
        return replace(PathReader.of(self, networks), optional_observations=optional, extra_keys=stored)

    def _estimate(
        self,
        tensordict: TensorDictBase,
        params: TensorDictBase | None,
        end_params: TensorDictBase | None,
        next_value: Tensor | None,
        time_dim: int | None,
    ) -> tuple[Tensor, Tensor]:
        keys = self.tensor_keys
        if next_value is not None:
            tensordict = tensordict.copy().set(under_next(keys.value), next_value)
            if self.value_network is None:
                tensordict.set(keys.value, torch.zeros_like(next_value))
        batch = self._reader().read(tensordict, self.time_dim if time_dim is None else time_dim)
        if self.actor_network is None:
            log_prob = batch.at_steps(batch.steps, keys.sample_log_prob)
        else:
            log_prob, _ = batch.log_prob(self.actor_network, keys.action)
        value, end_value = self._values(batch, params, end_params)
        if next_value is not None or self.value_network is None:
            stored = batch.after_steps(tensordict, keys.value)
            end_value = torch.where(batch.linked | batch.needs_next, stored, 0)
        target = self.path_targets(batch.reward.to(value.dtype), log_prob, end_value, batch.continues)
        target, residual = (torch.where(batch.starts, each, 0) for each in (target, target - value))
        return batch.restore(target).unsqueeze(-1), batch.restore(residual).unsqueeze(-1)

    def _values(
        self, batch: PathBatch, params: TensorDictBase | None, end_params: TensorDictBase | None
    ) -> tuple[Tensor, Tensor]:
        network, key = self.value_network, self.tensor_keys.value
        if network is None:
            return batch.at_steps(batch.steps, key), batch.at_steps(batch.steps, under_next(key))
        with using(params, network):
            value, end_value = batch.values(network, key, batch.run(network))
        if end_params is not None:
            with using(end_params, network):
                _, end_value = batch.values(network, key, batch.run(network))
        return value, end_value
