"""DDPG."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchrl.modules import ValueOperator
from torchrl.objectives import DDPGLoss

from offpath.modules.dense import relu_layers
from offpath.modules.layers import ActionRange, FeatureMLP
from offpath.modules.specs import Specs, action_bounds, read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import adam, deterministic_actor, target_updater
from offpath_bench.algorithms.ddpg.spec import DDPGOptions


class Critic(nn.Module):
    """The action joins at the second layer. TorchRL's `DdpgMlpQNet` is lazy and does not scale actions."""

    def __init__(self, specs: Specs, hidden: Sequence[int]) -> None:
        super().__init__()
        first, *rest = hidden
        self.actions = ActionRange(*action_bounds(specs.action_spec))
        self.embed = FeatureMLP(specs.features, [], first, after=[nn.ReLU()])
        self.head = nn.Sequential(*relu_layers([first + len(self.actions.center), *(rest or [first]), 1]))

    def forward(self, *inputs: Tensor) -> Tensor:
        *observations, action = inputs
        return self.head(torch.cat([self.embed(*observations), self.actions.normalize(action)], dim=-1))


def build(context: Context[DDPGOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    actor = deterministic_actor(specs, options.hidden).to(context.device)
    critic = ValueOperator(Critic(specs, options.hidden), in_keys=[*specs.observation_keys, "action"]).to(
        context.device
    )
    loss = DDPGLoss(actor, critic, delay_actor=True, delay_value=True)
    loss.make_value_estimator(gamma=options.gamma, device=context.device)
    groups = [
        {"params": actor.parameters(), "lr": options.actor_learning_rate},
        {"params": critic.parameters(), "weight_decay": options.critic_weight_decay},
    ]
    return Agent(
        loss=loss,
        policy=actor,
        optimizer=adam(groups, options.learning_rate),
        target_updater=target_updater(loss, options.target_rate),
        critic=lambda rows: critic(rows)["state_action_value"].squeeze(-1),
    )
