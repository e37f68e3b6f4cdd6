"""A2C's options and defaults."""

from offpath_bench.algorithms.options import EmbeddingScale, PathOptions
from offpath_bench.algorithms.spec import LSTM, TABLE, VECTORS, Algorithm


class A2COptions(PathOptions):
    embedding_scale: EmbeddingScale = None


ALGORITHM = Algorithm(
    summary="Advantage actor-critic: the PCL paper's A3C, run synchronously",
    options=A2COptions,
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
