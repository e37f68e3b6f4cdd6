"""PCL, Unified PCL and Trust-PCL."""

from dataclasses import replace
from typing import Any

from offpath import KLBudgetTuner, PCLLoss, UnifiedPCLLoss
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.options import PCLOptions, TrustPCLOptions
from offpath_bench.algorithms.parts import pcl_paper_network, pcl_paper_optimizer, target_updater


def build(context: Context[PCLOptions]) -> Agent:
    return _agent(context, PCLLoss, front_padding=context.options.front_padding)


def build_unified(context: Context[PCLOptions]) -> Agent:
    return _agent(context, UnifiedPCLLoss, front_padding=context.options.front_padding)


def build_trust(context: Context[TrustPCLOptions]) -> Agent:
    options = context.options
    agent = _agent(
        context,
        PCLLoss,
        delay_actor=True,
        delay_value=True,
        clip_residual=options.clip_residual,
        front_padding=True,
    )
    assert isinstance(agent.loss, PCLLoss)
    return replace(
        agent,
        target_updater=target_updater(agent.loss, options.target_rate),
        on_episodes=KLBudgetTuner(agent.loss, options.kl_budget).step,
    )


def _agent(context: Context[Any], kind: type[PCLLoss] | type[UnifiedPCLLoss], **settings: Any) -> Agent:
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
