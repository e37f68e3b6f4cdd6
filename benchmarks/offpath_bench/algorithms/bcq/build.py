"""BCQ for continuous actions."""

from offpath import BCQLoss
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.bcq.spec import BCQOptions
from offpath_bench.algorithms.builders import adam, after_encoder, first_critic, target_updater


def build(context: Context[BCQOptions]) -> Agent:
    options = context.options
    loss = BCQLoss.from_specs(
        context.observation_spec,
        context.action_spec,
        hidden=options.hidden,
        latent_clip=options.latent_clip,
        num_candidates=options.num_candidates,
        min_q_weight=options.min_q_weight,
        max_perturbation=options.max_perturbation,
        # A dataset is checked once when it is loaded, and collected actions are clipped.
        check_actions=False,
    )
    loss.make_value_estimator(gamma=options.gamma).to(context.device)
    latent = loss.vae_network.latent_dim
    return Agent(
        loss=loss,
        policy=loss.policy(),
        optimizer=adam(loss.parameters(), options.learning_rate),
        target_updater=target_updater(loss, options.target_rate),
        critic=after_encoder(loss, first_critic(loss)),
        noise={
            "vae_noise": (latent,),
            "actor_noise": (latent,),
            "target_noise": (options.num_candidates, latent),
        },
    )
