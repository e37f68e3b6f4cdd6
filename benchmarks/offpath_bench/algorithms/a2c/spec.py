"""A2C's defaults."""

from offpath_bench.algorithms.options import PathOptions
from offpath_bench.algorithms.spec import LSTM, TABLE, VECTORS, Algorithm

ALGORITHM = Algorithm(
    summary="Advantage actor-critic: the PCL paper's A3C, run synchronously",
    options=PathOptions,
    paper={
        **VECTORS,
        "algorithmic": {**LSTM, "temperature": 0.01},
        "tree": {**TABLE, "path_length": 3, "learning_rate": 0.5, "temperature": 1.0},
    },
    revision=1,
    update_cost=1.2,
    offline=False,
    replay="none",
    look=("#56B4E9", "<"),
)
