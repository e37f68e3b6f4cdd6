"""Behaviour cloning's defaults."""

from offpath_bench.algorithms.options import Options
from offpath_bench.algorithms.spec import VECTORS, Algorithm

ALGORITHM = Algorithm(
    summary="Behaviour cloning",
    options=Options,
    paper=VECTORS,
    revision=1,
    update_cost=0.15,
    online=False,
    clones=True,
    varying=("learning_rate",),
    look=("#88CCEE", "s"),
)
