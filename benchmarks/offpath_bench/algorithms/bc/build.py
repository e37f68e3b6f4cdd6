"""Behaviour cloning."""

from functools import partial

import torch
from tensordict import TensorDictParams
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor
from torchrl.objectives import BCLoss

from offpath.modules.layers import FeatureMLP
from offpath.modules.specs import is_discrete, read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import adam, deterministic_actor
from offpath_bench.algorithms.options import Options


class CloningLoss(BCLoss):
    # TorchRL 0.15 warns about its own missing annotation.
    target_actor_network_params: TensorDictParams


def _allowed_logits(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -torch.inf)


def build(context: Context[Options]) -> Agent:
    specs, hidden = read_specs(context.observation_spec, context.action_spec), context.options.hidden
    if is_discrete(specs.action_spec):
        # BCLoss looks for the logits under the action's key.
        logits = FeatureMLP(specs.features, hidden, specs.action_spec.space.n)
        actor = TensorDictModule(logits, specs.observation_keys, ["action"])
        if specs.masked:
            actor = TensorDictSequential(
                actor, TensorDictModule(_allowed_logits, ["action", "action_mask"], ["action"])
            )
        policy = TensorDictSequential(
            actor, TensorDictModule(partial(torch.argmax, dim=-1), ["action"], ["action"])
        )
        loss = CloningLoss(actor, loss_function="cross_entropy")
    else:
        policy = deterministic_actor(specs, hidden)
        loss = CloningLoss(policy, loss_function="l2")
    policy.to(context.device)
    loss.to(context.device)
    return Agent(loss=loss, policy=policy, optimizer=adam(loss.parameters(), context.options.learning_rate))
