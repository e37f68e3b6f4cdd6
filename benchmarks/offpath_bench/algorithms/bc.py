"""Behaviour cloning, by regression and with a VAE."""

from collections.abc import Sequence
from functools import partial

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.objectives import BCLoss

from offpath import ConditionalVAE
from offpath.functional import gaussian_kl
from offpath.modules.layers import ActionRange, FeatureMLP
from offpath.modules.networks import action_vae
from offpath.modules.specs import Specs, action_bounds, is_discrete, read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.options import Options, VAEOptions
from offpath_bench.algorithms.parts import adam


class CloningLoss(BCLoss):
    # TorchRL 0.15 warns about its own missing annotation.
    target_actor_network_params: TensorDictParams


class VAELoss(nn.Module):
    """BCQ's `loss_vae` alone."""

    def __init__(self, vae: ConditionalVAE, actions: ActionRange) -> None:
        super().__init__()
        self.vae, self.actions = vae, actions

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        decoded, loc, scale = self.vae.reconstruct(
            batch.select(*self.vae.in_keys), batch["action"], batch["vae_noise"]
        )
        error = ((decoded - batch["action"]) / self.actions.radius).square().mean()
        return TensorDict(loss_vae=error + gaussian_kl(loc, scale).mean() / 2)


def build(context: Context[Options]) -> Agent:
    specs, hidden = read_specs(context.observation_spec, context.action_spec), context.options.hidden
    if is_discrete(specs.action_spec):
        # BCLoss looks for the logits under the action's key.
        logits = FeatureMLP(specs.features, hidden, specs.action_spec.space.n)
        actor = TensorDictModule(logits, specs.observation_keys, ["action"])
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


def build_vae(context: Context[VAEOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    vae = action_vae(specs, options.hidden, None, options.latent_clip)
    loss = VAELoss(vae, ActionRange(*action_bounds(specs.action_spec))).to(context.device)
    return Agent(
        loss=loss,
        policy=vae,
        optimizer=adam(loss.parameters(), options.learning_rate),
        noise={"vae_noise": (vae.latent_dim,)},
    )


def deterministic_actor(specs: Specs, hidden: Sequence[int]) -> TensorDictModule:
    low, high = action_bounds(specs.action_spec)
    network = FeatureMLP(specs.features, hidden, len(low), after=[nn.Tanh(), ActionRange(low, high)])
    return TensorDictModule(network, specs.observation_keys, ["action"])
