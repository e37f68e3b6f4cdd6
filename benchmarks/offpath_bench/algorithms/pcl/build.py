"""PCL, and the agent that its variants share."""

from typing import Any

from offpath import PCLLoss, UnifiedPCLLoss
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import pcl_paper_network, pcl_paper_optimizer
from offpath_bench.algorithms.pcl.spec import PCLOptions


def build(context: Context[PCLOptions]) -> Agent:
    return path_agent(context, PCLLoss, front_padding=context.options.front_padding)


def path_agent(context: Context[Any], kind: type[PCLLoss] | type[UnifiedPCLLoss], **settings: Any) -> Agent:
    options = context.options
    loss = kind.from_specs(
        context.observation_spec,
        context.action_spec,
        temperature=options.temperature,
        path_length=options.path_length,
        critic_coeff=options.critic_coeff,
        reduction="sum",
        **pcl_paper_network(context) | settings,
    )
    loss.make_value_estimator(gamma=options.gamma).to(context.device)
    return Agent(
        loss=loss,
        policy=loss.policy(),
        optimizer=pcl_paper_optimizer(context, loss, loss.actor_network, loss.value_network),
        samples="paths",
        # As the authors do: a sum over time and a mean over episodes.
        loss_scale=1 / options.batch_size,
        max_grad_norm=options.max_grad_norm,
    )
