"""PCL's options and defaults."""

from offpath_bench.algorithms.options import Count, EmbeddingScale, NonNegative, PathOptions
from offpath_bench.algorithms.spec import LSTM, TABLE, VECTORS, Algorithm


class PCLOptions(PathOptions):
    front_padding: bool = False
    replay_episodes: Count = 5000
    replay_alpha: NonNegative = 0.5
    embedding_scale: EmbeddingScale = None


PCL_TABLE = {**TABLE, "path_length": 3, "replay_episodes": 10_000, "replay_alpha": 1.0, "learning_rate": 0.01}

ALGORITHM = Algorithm(
    summary="Path Consistency Learning",
    options=PCLOptions,
    paper={
        **VECTORS,
        "algorithmic": {**LSTM, "front_padding": True},
        "tree": {**PCL_TABLE, "temperature": 1.0, "critic_coeff": 0.1},
    },
    revision=1,
    update_cost=1.2,
    takes_demonstrations=True,
    varying=("learning_rate", "gamma", "temperature", "critic_coeff", "max_grad_norm"),
    look=("#882255", "*"),
)
