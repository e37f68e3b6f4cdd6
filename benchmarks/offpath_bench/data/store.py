"""Episodes to and from Minari's format."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import minari
import numpy as np
import torch
from h5py import h5d, h5p, h5s, h5t
from minari.dataset.minari_storage import MinariStorage
from tensordict import TensorDict, TensorDictBase

from offpath_bench.data.logs.formats.minari_files import FORMAT_VERSION
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.tensors import as_tensordict
from offpath_bench.matrix.plan import Run
from offpath_bench.support.files import checksum, require_format
from offpath_bench.tasks.catalog import Task, make_gym_env
from offpath_bench.tasks.envs import float32_observations, task_specs
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.tasks.steps import as_steps


@dataclass(frozen=True)
class Dataset:
    # Every episode's steps, one after the other, with the simulator's state before each if it has one.
    steps: TensorDictBase
    # The recipe, the data's checksum and mean return, and the versions that made it.
    record: dict[str, Any]


def write_episodes(folder: Path, task: Task, episodes: Iterable[TensorDictBase]) -> None:
    """The bytes that Minari's writer gives, in half its time.

    Minari's helpers are no option either: they take their folder from an environment variable.
    """
    spaces, lengths = _spaces(task), list[int]()
    storage = MinariStorage.new(folder / "data", **spaces)
    with h5py.File(_data_file(folder), "a", track_order=True) as file:
        for number, episode in enumerate(episodes):
            group = file.create_group(f"episode_{number}")
            group.attrs.update(id=number, total_steps=len(episode))
            _write_arrays(group, _as_arrays(episode, spaces["observation_space"]))
            lengths.append(len(episode))
    storage.update_metadata(
        {"total_steps": sum(lengths), "total_episodes": len(lengths), "dataset_size": storage.get_size()}
    )


def write_record(folder: Path, name: str, record: dict[str, Any]) -> None:
    """It comes last, so a folder that a kill leaves behind is not intact."""
    storage = MinariStorage.read(folder / "data")
    record = {"format_version": FORMAT_VERSION, "sha256": checksum(_data_file(folder)), **record}
    storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__, "offpath": record})


def read_record(folder: Path) -> dict[str, Any]:
    return MinariStorage.read_raw_metadata(folder / "data")["offpath"]


def is_intact(folder: Path) -> bool:
    try:
        record = read_record(folder)
        found, intact = record["format_version"], record["sha256"] == checksum(_data_file(folder))
    except (OSError, ValueError, KeyError):
        return False
    require_format(folder, found, FORMAT_VERSION)
    return intact


def dataset_of(run: Run) -> Dataset:
    recipe = run.cell.dataset
    assert recipe is not None
    if isinstance(recipe, LogsRecipe):
        return Dataset(
            as_tensordict(recipe.read()), {"sha256": recipe.sha256, "mean_return": recipe.mean_return}
        )
    return read_dataset(recipe.folder)


def read_dataset(folder: Path) -> Dataset:
    """TorchRL's `MinariExperienceReplay` is no option: it fills a local dataset with zeros."""
    dataset = minari.MinariDataset(folder / "data")
    whole, filled = None, 0
    for episode in dataset.iterate_episodes():
        seen: Any = episode.observations
        observations = TensorDict(seen if isinstance(seen, dict) else {"observation": seen}, len(episode) + 1)
        steps = as_steps(
            observations, episode.actions, episode.rewards, episode.terminations, episode.truncations
        )
        if STATE_KEY in (episode.infos or {}):
            steps[STATE_KEY] = episode.infos[STATE_KEY][:-1]
        # Filled in place, since joining a list of episodes would hold the data twice.
        if whole is None:
            whole = steps[0].expand(dataset.total_steps).clone()
        whole[filled : filled + len(steps)] = steps
        filled += len(steps)
    return Dataset(whole, read_record(folder))


def _data_file(folder: Path) -> Path:
    return folder / "data" / "main_data.hdf5"


def _spaces(task: Task) -> dict[str, Any]:
    if task.from_pcl_paper:
        observations, actions = task_specs(task)
        seen = gym.spaces.Dict({key: gym.spaces.Discrete(spec.space.n) for key, spec in observations.items()})
        return {"observation_space": seen, "action_space": gym.spaces.Discrete(actions.space.n)}
    with closing(make_gym_env(task)) as env:
        # Gymnasium cannot write down the spec of a task that was registered with a class instead of its name.
        spec = env.spec if env.spec and isinstance(env.spec.entry_point, str) else None
        return {
            "observation_space": float32_observations(env),
            "action_space": env.action_space,
            "env_spec": spec,
        }


def _as_arrays(episode: TensorDictBase, space: gym.Space[Any]) -> dict[str, Any]:
    def observed(key: str) -> Any:
        return torch.cat([episode[key], episode["next", key][-1:]]).numpy()

    def outcome(key: str) -> Any:
        return episode["next", key].squeeze(-1).numpy()

    keys = list(space) if isinstance(space, gym.spaces.Dict) else None
    return {
        "observations": {key: observed(key) for key in keys} if keys else observed("observation"),
        "actions": episode["action"].numpy(),
        "rewards": outcome("reward"),
        "terminations": outcome("terminated"),
        "truncations": outcome("truncated"),
        **({"infos": {STATE_KEY: observed(STATE_KEY)}} if STATE_KEY in episode else {}),
    }


def _write_arrays(group: h5py.Group, arrays: dict[str, Any]) -> None:
    for name, values in arrays.items():
        if isinstance(values, dict):
            _write_arrays(group.create_group(name), values)
        else:
            stored = h5d.create(group.id, name.encode(), *_layout(values.shape, values.dtype))
            stored.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(values))
            # Closing writes the chunks, so its moment decides where they lie in the file.
            stored.close()


@cache
def _layout(shape: tuple[int, ...], dtype: np.dtype) -> tuple[h5t.TypeID, h5s.SpaceID, h5p.PropDCID]:
    """What h5py's `create_dataset` works out anew for each chunked array that can grow."""
    settings = h5p.create(h5p.DATASET_CREATE)
    settings.set_chunk(h5py.filters.guess_chunk(shape, None, dtype.itemsize))
    settings.set_obj_track_times(False)
    return h5t.py_create(dtype, logical=True), h5s.create_simple(shape, (h5s.UNLIMITED, *shape[1:])), settings
