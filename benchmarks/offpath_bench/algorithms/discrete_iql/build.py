"""Implicit Q-learning (Kostrikov et al. 2022) for discrete actions.

TorchRL's `DiscreteIQLLoss` cannot be traced with the loop over critics that a CPU takes. So each critic picks
the stored action's Q itself, and `IQLLoss` serves. No other Q is read, so a mask concerns the actor alone.
"""

from copy import deepcopy

from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor

from offpath.modules.networks import actor_and_value, readouts
from offpath.modules.specs import read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import best_allowed, chosen
from offpath_bench.algorithms.iql.build import iql_agent
from offpath_bench.algorithms.iql.spec import IQLOptions


def _stored_value(qvalues: Tensor, action: Tensor) -> Tensor:
    return chosen(qvalues, action).unsqueeze(-1)


def build(context: Context[IQLOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    actor, value = actor_and_value(specs, options.hidden, False)
    critics = [
        TensorDictSequential(
            *readouts(specs, options.hidden, False, {"action_value": specs.action_spec.space.n}),
            TensorDictModule(_stored_value, ["action_value", "action"], ["state_action_value"]),
        )
        for _ in range(2)
    ]
    policy = TensorDictSequential(actor[0], best_allowed(specs, "logits"))
    # V gets its own copy of any encoder, since in IQL the actor must not change the values.
    return iql_agent(context, actor, critics, deepcopy(value), policy, options.inverse_temperature)
