"""Behaviour cloning."""

from collections.abc import Sequence
from functools import partial

import torch
from tensordict import TensorDictParams
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.objectives import BCLoss

from offpath.modules.layers import ActionRange, FeatureMLP
from offpath.modules.specs import Spaces, action_bounds, is_discrete, read_specs
from offpath_bench.algorithms.agent import Agent, Context, adam
from offpath_bench.algorithms.options import Options


class CloningLoss(BCLoss):
    # TorchRL 0.15 warns about its own missing annotation.
    target_actor_network_params: TensorDictParams


def build(context: Context[Options]) -> Agent:
    spaces, hidden = read_specs(context.observation_spec, context.action_spec), context.options.hidden
    if is_discrete(spaces.action_spec):
        # BCLoss looks for the logits under the action's key.
        logits = FeatureMLP(spaces.features, hidden, spaces.action_spec.space.n)
        actor = TensorDictModule(logits, spaces.observation_keys, ["action"])
        policy = TensorDictSequential(
            actor, TensorDictModule(partial(torch.argmax, dim=-1), ["action"], ["action"])
        )
        loss = CloningLoss(actor, loss_function="cross_entropy")
    else:
        policy = deterministic_actor(spaces, hidden)
        loss = CloningLoss(policy, loss_function="l2")
    policy.to(context.device)
    loss.to(context.device)
    return Agent(loss=loss, policy=policy, optimizer=adam(loss.parameters(), context.options.learning_rate))


def deterministic_actor(spaces: Spaces, hidden: Sequence[int]) -> TensorDictModule:
    low, high = action_bounds(spaces.action_spec)
    network = FeatureMLP(spaces.features, hidden, len(low), after=[nn.Tanh(), ActionRange(low, high)])
    return TensorDictModule(network, spaces.observation_keys, ["action"])
