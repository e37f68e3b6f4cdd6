"""Episodes to and from Minari's format."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import minari
import torch
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Categorical, Composite, TensorSpec

from offpath_bench.data.dataset import Dataset
from offpath_bench.data.logs.formats.minari_files import FORMAT_VERSION
from offpath_bench.support.files import checksum, require_format
from offpath_bench.tasks.catalog import Task, make_gym_env
from offpath_bench.tasks.envs import float32_observations, space_specs, task_specs
from offpath_bench.tasks.rounding import Rounding
from offpath_bench.tasks.spaces import Actions, Spaces
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.tasks.steps import as_steps


def write_episodes(folder: Path, task: Task, episodes: Iterable[TensorDictBase]) -> None:
    """Minari's storage is used directly, since its helpers take their folder from an environment variable."""
    storage = MinariStorage.new(folder / "data", **_spaces(task))
    storage.update_episodes(_as_buffer(episode, task, storage.observation_space) for episode in episodes)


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


def read_dataset(folder: Path) -> Dataset:
    """TorchRL's `MinariExperienceReplay` is no option: it fills a local dataset with zeros."""
    dataset = minari.MinariDataset(folder / "data")
    whole, filled, rounding = None, 0, Rounding.of(dataset.action_space)
    for episode in dataset.iterate_episodes():
        seen: Any = episode.observations
        observations = TensorDict(seen if isinstance(seen, dict) else {"observation": seen}, len(episode) + 1)
        steps = as_steps(
            observations, episode.actions, episode.rewards, episode.terminations, episode.truncations
        )
        if rounding:
            steps["action"] = steps["action"].float()
        if STATE_KEY in (episode.infos or {}):
            steps[STATE_KEY] = episode.infos[STATE_KEY][:-1]
        # Filled in place, since joining a list of episodes would hold the data twice.
        if whole is None:
            whole = steps[0].expand(dataset.total_steps).clone()
        whole[filled : filled + len(steps)] = steps
        filled += len(steps)
    return Dataset(whole, *_specs(dataset.observation_space, dataset.action_space), read_record(folder))


def _specs(observations: Any, action_space: gym.Space[Any]) -> tuple[Composite, TensorSpec]:
    actions = Actions.of(action_space)
    assert actions is not None
    if isinstance(observations, gym.spaces.Dict):
        symbols = {key: Categorical(int(vars(space)["n"])) for key, space in observations.items()}
        return Composite(symbols), Categorical(actions.choices)
    return space_specs(Spaces(observations.shape[0], actions))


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


def _as_buffer(episode: TensorDictBase, task: Task, space: gym.Space[Any]) -> EpisodeBuffer:
    def observed(key: str) -> Any:
        return torch.cat([episode[key], episode["next", key][-1:]]).numpy()

    def outcome(key: str) -> Any:
        return episode["next", key].squeeze(-1).numpy()

    keys = list(space) if isinstance(space, gym.spaces.Dict) else None
    return EpisodeBuffer(
        observations={key: observed(key) for key in keys} if keys else observed("observation"),
        actions=task.for_env(episode["action"].numpy()),
        rewards=outcome("reward"),
        terminations=outcome("terminated"),
        truncations=outcome("truncated"),
        infos={STATE_KEY: observed(STATE_KEY)} if STATE_KEY in episode else None,
    )
