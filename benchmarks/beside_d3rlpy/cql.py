"""d3rlpy's CQL on two of the leaderboard's cells. `make cql-check` runs it.

Our CQL fails on `imitation` and learns on `imperfect`. This tells a fault of ours from a limit of the method.

Usage: python -m beside_d3rlpy.cql D3RLPY_PYTHON
"""

import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

from beside_d3rlpy.learners import STUDIES, record, summary, theirs
from offpath_bench import load_logs
from offpath_bench.algorithms.cql.spec import CQLOptions
from offpath_bench.support.devices import use_one_thread

RESULTS = STUDIES / "cql_check.csv"
TASK, UPDATES = "Hopper-v5", 20_000
# The leaderboard's.
OPTIONS = CQLOptions(
    hidden=[128, 128, 128],
    batch_size=100,
    num_candidates=2,
    target_rate=0.02,
    learning_rate=3e-3,
    actor_learning_rate=1e-3,
).model_dump()


def main(python: str) -> None:
    use_one_thread()
    for regime in ("imitation", "imperfect"):
        with TemporaryDirectory() as folder:
            making = ["data", "make", TASK, regime, "--out", f"{folder}/data"]
            subprocess.run([sys.executable, "-m", "offpath_bench", *making], check=True)
            logs = load_logs(f"{folder}/data")
            learner = partial(theirs, python, logs, "cql", UPDATES, OPTIONS)
            record(RESULTS, f"{TASK} {regime}", TASK, {"d3rlpy's CQL, our settings": learner})
    print(summary(RESULTS))


if __name__ == "__main__":
    main(*sys.argv[1:])
