"""ReBRAC (Tarasov et al. 2023)."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase, TensorDictParams
from torch import Tensor

from offpath.estimators.base import using
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.rebrac.spec import ReBRACOptions
from offpath_bench.algorithms.td3_bc.build import UnitTD3BCLoss, td3_agent


class ReBRACLoss(UnitTD3BCLoss):
    """Both penalties are squared distances from the data's action, summed over its dimensions."""

    def __init__(
        self, *networks: Any, actor_bc_coeff: float, critic_bc_coeff: float, **settings: Any
    ) -> None:
        super().__init__(*networks, **settings)
        self.actor_bc_coeff, self.critic_bc_coeff = actor_bc_coeff, critic_bc_coeff

    def actor_loss(self, batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """TD3+BC's follows the first critic, and this the lower one."""
        acted = self._acted(batch, self.actor_network_params)
        distance = (acted["action"] - batch["action"]).square().sum(-1).mean()
        rows = acted.select(*self.qvalue_network.in_keys).expand(2, *batch.shape)
        values = self._vmap_qvalue_network00(rows, self._cached_detach_qvalue_network_params)
        value = values["state_action_value"].amin(0)
        loss = self.actor_bc_coeff * distance - value.mean() / value.detach().abs().mean()
        return loss, {"bc_loss": distance.detach()}

    def qvalue_loss(self, batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """A penalty on the next value is γ times one on the reward, so TD3's target serves."""
        following = batch["next"]
        with torch.no_grad():
            action = self._acted(following, self.target_actor_network_params)["action"].clamp(-1, 1)
        distance = (action - self.actions.normalize(following["action"])).square().sum(-1, keepdim=True)
        penalty = self.value_estimator.gamma * self.critic_bc_coeff * distance
        reward = following["reward"] - penalty.where(following["has_action"], 0)
        return super().qvalue_loss(batch.copy().set(("next", "reward"), reward))

    def _acted(self, rows: TensorDictBase, params: TensorDictParams) -> TensorDictBase:
        with using(params, self.actor_network):
            return self.actor_network(rows.select(*self.actor_network.in_keys))


def build(context: Context[ReBRACOptions]) -> Agent:
    options = context.options
    make_loss = partial(
        ReBRACLoss, actor_bc_coeff=options.actor_bc_coeff, critic_bc_coeff=options.critic_bc_coeff
    )
    return replace(td3_agent(context, make_loss, layer_norm=True), next_actions=True)
