"""Our BCQ beside d3rlpy's, on logs that other people made. `make public-logs` runs it.

Both learn from the same steps for the same number of updates, and play the same episodes.
Each finished run is added to studies/public_logs.csv, and is not run again.

Usage: python benchmarks/public_logs.py FOLDER_OF_LOGS D3RLPY_PYTHON
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
import torch
from tensordict import TensorDict

from offpath_bench import load_logs, load_policy, train
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.data.logs.buffer import LoadedLogs
from offpath_bench.support.devices import use_one_thread

HERE = Path(__file__).parent
RESULTS = HERE / "studies" / "public_logs.csv"
SEEDS, UPDATES, EPISODES = (20, 21, 22), 10_000, 50
Act = Callable[[np.ndarray], np.ndarray]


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


@contextmanager
def ours(logs: LoadedLogs, algorithm: str, seed: int) -> Iterator[Act]:
    with TemporaryDirectory() as folder:
        train(logs, algorithm, updates=UPDATES, seed=seed, device="cpu", out=folder)
        policy = load_policy(folder)
    torch.manual_seed(seed)

    @torch.no_grad()
    def act(seen: np.ndarray) -> np.ndarray:
        batch = TensorDict(observation=torch.as_tensor(seen, dtype=torch.float32), batch_size=len(seen))
        return policy(batch)["action"].numpy()

    yield act


@contextmanager
def d3rlpy(logs: LoadedLogs, seed: int, options: dict[str, Any] | None) -> Iterator[Act]:
    """With `options` of ours put into its terms, or else with its own defaults."""
    steps, spec = logs.buffer[:], logs.action_spec
    actions = (
        {"choices": spec.n} if hasattr(spec, "n") else {"bounds": [spec.low.tolist(), spec.high.tolist()]}
    )
    with TemporaryDirectory() as folder:
        file = f"{folder}/steps.npz"
        np.savez(file, **{key: each.numpy() for key, each in steps.flatten_keys().items()})
        asked = {"steps": file, "seed": seed, "updates": UPDATES, "options": options, **actions}
        command = [sys.argv[2], str(HERE / "public_logs_d3rlpy.py"), json.dumps(asked)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

            def act(seen: np.ndarray) -> np.ndarray:
                assert child.stdin and child.stdout
                print(json.dumps(seen.tolist()), file=child.stdin, flush=True)
                return np.array(json.loads(child.stdout.readline()))

            yield act


def mean_return(task: str, act: Act) -> float:
    envs = gymnasium.vector.SyncVectorEnv([partial(gymnasium.make, task)] * EPISODES)
    seen: Any = envs.reset(seed=0)[0]
    returns, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
    while playing.any():
        seen, rewards, terminated, truncated, _ = envs.step(act(seen))
        returns += playing * rewards
        playing &= ~(terminated | truncated)
    return float(returns.mean())


def main() -> None:
    use_one_thread()
    rows = pd.read_csv(RESULTS).to_dict("records") if RESULTS.exists() else []
    finished = {(row["log"], row["learner"], row["seed"]) for row in rows}
    for log in LOGS:
        logs = load_logs(Path(sys.argv[1], log.file), task=log.task, **log.reading)
        algorithm = ALGORITHMS[log.algorithm]
        options = algorithm.options(**algorithm.logs_preset(UPDATES)).model_dump()
        learners = {
            "our BC": partial(ours, logs, "bc"),
            "our BCQ": partial(ours, logs, log.algorithm),
            "d3rlpy's BCQ, our settings": partial(d3rlpy, logs, options=options),
            "d3rlpy's BCQ, its settings": partial(d3rlpy, logs, options=None),
        }
        for (learner, trained), seed in product(learners.items(), SEEDS):
            if (log.file, learner, seed) not in finished:
                with trained(seed=seed) as act:
                    found = round(mean_return(log.task, act), 1)
                rows.append({"log": log.file, "learner": learner, "seed": seed, "final_return": found})
                pd.DataFrame(rows).to_csv(RESULTS, index=False)
    print(pd.DataFrame(rows).groupby(["log", "learner"], sort=False)["final_return"].agg(["mean", "std"]))


if __name__ == "__main__":
    main()
