"""Trust-PCL."""

from dataclasses import replace

from offpath import KLBudgetTuner, PCLLoss
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import target_updater
from offpath_bench.algorithms.pcl.build import path_agent
from offpath_bench.algorithms.trust_pcl.spec import TrustPCLOptions


def build(context: Context[TrustPCLOptions]) -> Agent:
    options = context.options
    agent = path_agent(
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
