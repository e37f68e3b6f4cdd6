"""Behaviour cloning with BCQ's VAE."""

from tensordict import TensorDict, TensorDictBase
from torch import nn

from offpath import ConditionalVAE
from offpath.functional import gaussian_kl
from offpath.modules.layers import ActionRange
from offpath.modules.networks import action_vae
from offpath.modules.specs import action_bounds, read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import adam
from offpath_bench.algorithms.vae_bc.spec import VAEOptions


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


def build(context: Context[VAEOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    vae = action_vae(specs, options.hidden, None, options.latent_clip)
    loss = VAELoss(vae, ActionRange(*action_bounds(specs.action_spec))).to(context.device)
    return Agent(
        loss=loss,
        policy=vae,
        optimizer=adam(loss.parameters(), options.learning_rate),
        noise={"vae_noise": (vae.latent_dim,)},
    )
