"""Implicit Q-learning (Kostrikov et al. 2022)."""

from collections.abc import Sequence

import torch
from tensordict.nn import TensorDictModule, TensorDictModuleBase, TensorDictSequential
from torch import Tensor, nn
from torchrl.modules import IndependentNormal, ProbabilisticActor
from torchrl.objectives import IQLLoss

from offpath.modules.layers import ActionRange, FeatureMLP
from offpath.modules.networks import action_network, readouts
from offpath.modules.specs import action_bounds, read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import Annealing, adam, first_critic, target_updater
from offpath_bench.algorithms.iql.spec import IQLOptions

# For locomotion, the paper scales rewards so that the best and the worst episode lie this far apart.
RETURN_RANGE = 1000.0


class BoundedMean(nn.Module):
    """A mean inside the action's bounds, and a deviation that ignores the state."""

    def __init__(self, actions: ActionRange) -> None:
        super().__init__()
        self.actions = actions
        self.log_scale = nn.Parameter(torch.zeros_like(actions.center))

    def forward(self, output: Tensor) -> tuple[Tensor, Tensor]:
        scale = self.actions.radius * self.log_scale.clamp(-5, 2).exp()
        return self.actions(output.tanh()), scale.expand_as(output)


def build(context: Context[IQLOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    actions = ActionRange(*action_bounds(specs.action_spec))
    network = FeatureMLP(specs.features, options.hidden, len(actions.center), after=[BoundedMean(actions)])
    gaussian = TensorDictModule(network, specs.observation_keys, ["loc", "scale"]).to(context.device)
    critics = [action_network(specs, options.hidden, 1, "state_action_value") for _ in range(2)]
    (value,) = readouts(specs, options.hidden, False, {"state_value": 1})
    actor = ProbabilisticActor(gaussian, in_keys=["loc", "scale"], distribution_class=IndependentNormal)
    policy = TensorDictSequential(gaussian, TensorDictModule(nn.Identity(), ["loc"], ["action"]))
    # Scaling this, not the rewards, weights the actions alike and leaves Q in the task's units.
    temperature = options.inverse_temperature * RETURN_RANGE / (context.return_range or RETURN_RANGE)
    return iql_agent(context, actor, critics, value, policy, temperature)


def iql_agent(
    context: Context[IQLOptions],
    actor: TensorDictModuleBase,
    critics: Sequence[TensorDictModuleBase],
    value: TensorDictModuleBase,
    policy: TensorDictModuleBase,
    inverse_temperature: float,
) -> Agent:
    """`actor` gives the distribution that is trained, and `policy` its most likely action."""
    options = context.options
    loss = IQLLoss(
        actor.to(context.device),
        [critic.to(context.device) for critic in critics],
        value.to(context.device),
        expectile=options.expectile,
        temperature=inverse_temperature,
        loss_function="l2",
        deactivate_vmap=context.device.type == "cpu",
    )
    loss.make_value_estimator(gamma=options.gamma, device=context.device)
    others = [*loss.qvalue_network_params.parameters(), *value.parameters()]
    optimizer = adam([{"params": actor.parameters()}, {"params": others}], options.learning_rate)
    return Agent(
        loss=loss,
        policy=policy,
        optimizer=optimizer,
        scheduler=Annealing(optimizer, context.updates),
        target_updater=target_updater(loss, options.target_rate),
        critic=first_critic(loss),
    )
