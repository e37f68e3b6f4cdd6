"""Trains either library's learner, and has both play the same episodes."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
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

from offpath_bench import load_policy, train
from offpath_bench.data.logs.buffer import LoadedLogs

HERE = Path(__file__).parent
STUDIES = HERE.parent / "studies"
SEEDS, EPISODES = (20, 21, 22), 50
Act = Callable[[np.ndarray], np.ndarray]
Learner = Callable[..., AbstractContextManager[Act]]


@contextmanager
def ours(logs: LoadedLogs, algorithm: str, updates: int, seed: int) -> Iterator[Act]:
    with TemporaryDirectory() as folder:
        train(logs, algorithm, updates=updates, seed=seed, device="cpu", out=folder)
        policy = load_policy(folder)
    torch.manual_seed(seed)

    @torch.no_grad()
    def act(seen: np.ndarray) -> np.ndarray:
        batch = TensorDict(observation=torch.as_tensor(seen, dtype=torch.float32), batch_size=len(seen))
        return policy(batch)["action"].numpy()

    yield act


@contextmanager
def theirs(
    python: str, logs: LoadedLogs, algorithm: str, updates: int, options: dict[str, Any] | None, seed: int
) -> Iterator[Act]:
    """With `options` of ours put into its terms, or else with its own defaults."""
    steps, spec = logs.buffer[:], logs.action_spec
    actions = (
        {"choices": spec.n} if hasattr(spec, "n") else {"bounds": [spec.low.tolist(), spec.high.tolist()]}
    )
    with TemporaryDirectory() as folder:
        file = f"{folder}/steps.npz"
        np.savez(file, **{key: each.numpy() for key, each in steps.flatten_keys().items()})
        asked = {"steps": file, "algorithm": algorithm, "updates": updates, "options": options, "seed": seed}
        command = [python, str(HERE / "their_side.py"), json.dumps(asked | actions)]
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


def record(results: Path, log: str, task: str, learners: dict[str, Learner]) -> None:
    """Add each run's return to `results` as it finishes. Runs that are there are not made again."""
    rows = pd.read_csv(results).to_dict("records") if results.exists() else []
    finished = {(row["log"], row["learner"], row["seed"]) for row in rows}
    for (learner, trained), seed in product(learners.items(), SEEDS):
        if (log, learner, seed) not in finished:
            with trained(seed=seed) as act:
                found = round(mean_return(task, act), 1)
            rows.append({"log": log, "learner": learner, "seed": seed, "final_return": found})
            pd.DataFrame(rows).to_csv(results, index=False)


def summary(results: Path) -> pd.DataFrame:
    return pd.read_csv(results).groupby(["log", "learner"], sort=False)["final_return"].agg(["mean", "std"])
