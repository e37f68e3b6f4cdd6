"""Small tables for the tests of the Python API."""

import numpy as np
import pandas as pd

import offpath_bench as ob
from tests.bench.support import SMALL, EachUpdate

BOUNDS = {"action_low": 0, "action_high": 10}


def aiming(episodes=40, seed=0, shift=0.0):
    """Random actions in the toy task Aim."""
    generator = np.random.default_rng(seed)
    target, action = generator.uniform(2, 8, (episodes, 6)), generator.uniform(0, 10, (episodes, 5))
    clock = np.tile(np.arange(6) / 5, (episodes, 1))
    seen = {"obs_0": target - 5 + shift, "obs_1": clock, "obs_2": np.full_like(clock, 7)}
    columns = {name: each[:, :-1] for name, each in seen.items()}
    columns |= {f"next_{name}": each[:, 1:] for name, each in seen.items()}
    reward = -(((action - target[:, :-1]) / 5) ** 2)
    columns |= {"action": action, "reward": reward, "truncated": clock[:, 1:] == 1}
    return pd.DataFrame({name: each.ravel() for name, each in columns.items()}).round(3)


def choosing(**settings):
    """The actions are the whole numbers 0, 1 and 2."""
    frame = aiming(**settings)
    return frame.assign(action=(frame["action"] // 3.4).astype(int))


def quickly(logs=None, algorithm=None, options=None, **settings):
    return ob.train(
        logs, algorithm, options=SMALL | (options or {}), **{"updates": 5, "device": "cpu"} | settings
    )


def identity(run):
    return run._contents.run.id, run._contents.weights_id


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def interrupting(at):
    def interrupt(training):
        if training.done == at:
            raise KeyboardInterrupt

    return EachUpdate(interrupt)
