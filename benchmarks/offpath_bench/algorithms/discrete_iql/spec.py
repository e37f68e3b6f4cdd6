"""Discrete IQL's defaults. Its options are IQL's."""

from offpath_bench.algorithms.iql.spec import IQLOptions
from offpath_bench.algorithms.spec import LOGS, Algorithm, target_rate_for_budget

ALGORITHM = Algorithm(
    summary="Implicit Q-learning for discrete actions",
    options=IQLOptions,
    paper={"discrete": {}},
    logs={**LOGS, "learning_rate": 1e-3, "target_rate": target_rate_for_budget(0.005)},
    revision=1,
    update_cost=0.9,
    online=False,
    varying=("learning_rate", "gamma", "target_rate", "expectile", "inverse_temperature"),
    look=("#997700", "|"),
)
