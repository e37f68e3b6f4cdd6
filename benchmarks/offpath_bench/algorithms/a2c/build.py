"""The PCL paper's A3C, run synchronously."""

from tensordict import TensorDictBase
from torchrl.modules import set_recurrent_mode
from torchrl.objectives import A2CLoss

from offpath import SoftPathEstimator
from offpath.modules.networks import actor_and_value
from offpath.modules.specs import read_specs
from offpath_bench.algorithms.a2c.spec import A2COptions
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import pcl_paper_network, pcl_paper_optimizer


class EpisodeA2CLoss(A2CLoss):
    """A2C on whole episodes laid end to end, with PCL's d-step advantage at τ = 0."""

    advantage: SoftPathEstimator

    def forward(self, episodes: TensorDictBase) -> TensorDictBase:
        episodes = self.advantage(episodes.copy().set("is_init", episodes["next", "done"].roll(1, 0)))
        with set_recurrent_mode(True):
            terms = super().forward(episodes)
        return terms.set("pred_value", (episodes["value_target"] - episodes["advantage"]).mean())


def build(context: Context[A2COptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    actor, value = (each.to(context.device) for each in actor_and_value(specs, **pcl_paper_network(context)))
    loss = EpisodeA2CLoss(
        actor,
        value,
        entropy_coeff=options.temperature,
        # TorchRL's squared error has no factor 1/2.
        critic_coeff=options.critic_coeff / 2,
        loss_critic_type="l2",
        functional=False,
        reduction="sum",
    )
    loss.advantage = SoftPathEstimator(
        gamma=options.gamma,
        value_network=value,
        actor_network=actor,
        temperature=0.0,
        path_length=options.path_length,
        device=context.device,
    )
    return Agent(
        loss=loss,
        policy=actor,
        optimizer=pcl_paper_optimizer(context, loss, actor, value),
        samples="paths",
        loss_scale=1 / options.batch_size,
        max_grad_norm=options.max_grad_norm,
    )
