"""A small log whose observations encode (episode, step), and ways to look at what was read."""

import h5py
import minari
import numpy as np
import pandas as pd
from minari.dataset.minari_storage import MinariStorage

from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.sources import read_logs
from offpath_bench.data.logs.tensors import as_tensordict
from offpath_bench.tasks.catalog import find_task

# Each episode's length, and whether it is terminal or cut off.
EPISODES = [(3, True), (4, False), (1, True), (2, False)]


def table(episodes=EPISODES, stored_next=False):
    rows = [
        {
            "episode": episode,
            "obs_0": float(episode),
            "obs_1": step + 0.5,
            "action_0": 0.25 * step - episode,
            "reward": 10.0 * episode + step,
            **({"next_obs_0": float(episode), "next_obs_1": step + 1.5} if stored_next else {}),
            "terminated": terminal and step == length - 1,
            "truncated": not terminal and step == length - 1,
        }
        for episode, (length, terminal) in enumerate(episodes)
        for step in range(length)
    ]
    return pd.DataFrame(rows)


def arrays(frame):
    """With D4RL's names."""
    patterns = {"observations": "^obs", "actions": "^action", "next_observations": "^next"}
    vectors = {name: frame.filter(regex=pattern).to_numpy() for name, pattern in patterns.items()}
    columns = {"rewards": "reward", "terminals": "terminated", "timeouts": "truncated"}
    found = vectors | {name: frame[column].to_numpy() for name, column in columns.items()}
    return {name: np.array(array) for name, array in found.items() if array.size}


def hdf5(path, content):
    with h5py.File(path, "w") as file:
        file.update(content)
    return path


def npz(path, content):
    np.savez(path, **content)
    return path


def in_minari(folder, episodes, observation_space, action_space, **settings):
    folder.mkdir(exist_ok=True)
    storage = MinariStorage.new(folder / "data", observation_space, action_space, **settings)
    storage.update_episodes(episodes)
    storage.update_metadata({"dataset_id": "test-v0", "minari_version": minari.__version__})
    return folder


def read(source, task=None, **options):
    return read_logs(source, Reading(**options), task and find_task(task))


def transitions(source, **options):
    """All that a learner is given, as lists."""
    steps = as_tensordict(read(source, **options).steps)
    return {key: value.tolist() for key, value in steps.items(True, True)}


def warned(logs, text):
    return any(text in warning for warning in logs.warnings)
