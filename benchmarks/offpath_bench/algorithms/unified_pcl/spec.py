"""Unified PCL's options and defaults."""

from offpath_bench.algorithms.options import Positive
from offpath_bench.algorithms.pcl.spec import PCL_TABLE, PCLOptions
from offpath_bench.algorithms.spec import LSTM, Algorithm


class UnifiedPCLOptions(PCLOptions):
    temperature: Positive = 0.025


ALGORITHM = Algorithm(
    summary="PCL with one Q network for the policy and the value",
    options=UnifiedPCLOptions,
    paper={
        "discrete": {},
        "algorithmic": {**LSTM, "front_padding": True},
        "tree": {**PCL_TABLE, "temperature": 0.25, "critic_coeff": 0.1},
    },
    revision=1,
    update_cost=1.2,
    takes_demonstrations=True,
    varying=("learning_rate", "gamma", "temperature", "critic_coeff", "max_grad_norm"),
    look=("#0072B2", "h"),
)
