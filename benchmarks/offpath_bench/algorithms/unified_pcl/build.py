"""Unified PCL."""

from offpath import UnifiedPCLLoss
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.pcl.build import path_agent
from offpath_bench.algorithms.pcl.spec import PCLOptions


def build(context: Context[PCLOptions]) -> Agent:
    return path_agent(context, UnifiedPCLLoss, front_padding=context.options.front_padding)
