"""Our BCQ beside d3rlpy's, on logs that other people made. `make public-logs` runs it.

Usage: python -m beside_d3rlpy.public_logs D3RLPY_PYTHON FOLDER_OF_LOGS
"""

import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from beside_d3rlpy.learners import STUDIES, Learner, ours, record, summary, theirs
from offpath_bench import load_logs
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.support.devices import use_one_thread

RESULTS = STUDIES / "public_logs.csv"
UPDATES = 10_000


@dataclass(frozen=True)
class Log:
    file: str
    task: str
    algorithm: str = "bcq"
    reading: dict[str, Any] = field(default_factory=dict)


LOGS = (
    Log("cartpole_v1.1.0.h5", "CartPole-v1", "discrete_bcq"),
    Log("pendulum_v1.1.0.h5", "Pendulum-v1"),
    Log(
        "expert_data_Hopper-v4.npz",
        "Hopper-v4",
        # Its actions were logged before clipping, and its `terminal` is the time limit.
        reading={"clip_actions": True, "time_limit": 1000},
    ),
    Log("minari/D4RL/door/human-v2", "gymnasium_robotics:AdroitHandDoor-v1"),
)


def main(python: str, folder: str) -> None:
    use_one_thread()
    for log in LOGS:
        logs = load_logs(Path(folder, log.file), task=log.task, **log.reading)
        algorithm = ALGORITHMS[log.algorithm]
        options = algorithm.options(**algorithm.logs_preset(UPDATES)).model_dump()
        learners: dict[str, Learner] = {
            "our BC": partial(ours, logs, "bc", UPDATES),
            "our BCQ": partial(ours, logs, log.algorithm, UPDATES),
            "d3rlpy's BCQ, our settings": partial(theirs, python, logs, log.algorithm, UPDATES, options),
            "d3rlpy's BCQ, its settings": partial(theirs, python, logs, log.algorithm, UPDATES, None),
        }
        record(RESULTS, log.file, log.task, learners)
    print(summary(RESULTS))


if __name__ == "__main__":
    main(*sys.argv[1:])
