"""Reading a Minari dataset, with Minari's own reader."""

from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import spaces
from minari.dataset.minari_storage import MinariStorage

from offpath_bench.data.logs.formats.episode_list import EpisodeList
from offpath_bench.data.logs.roles import listed
from offpath_bench.data.logs.rows import Rows, require_memory
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import require_format
from offpath_bench.tasks.spaces import Actions

# Of the "offpath" entry in a dataset's metadata: with a "recipe" if it was made, and with names if imported.
FORMAT_VERSION = 1


def read_minari(data_folder: Path) -> Rows:
    metadata = MinariStorage.read_raw_metadata(data_folder)
    imported = metadata.get("offpath", {})
    if imported:
        require_format(data_folder, imported.get("format_version"), FORMAT_VERSION)
    # Minari would get missing spaces by running whatever code the dataset names as its env.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise UserError("its metadata.json has no observation_space or no action_space")
    dataset = minari.MinariDataset(data_folder)
    seen, acted = dataset.observation_space, dataset.action_space
    if not seen.is_np_flattenable:
        raise UserError(f"its observations are {seen}, which make no vector")
    if not (isinstance(acted, spaces.Box) or Actions.of(acted)):
        raise UserError(f"its actions are {acted}, neither a vector nor one choice counted from 0")
    require_memory(dataset.total_steps * (2 * spaces.flatdim(seen) + spaces.flatdim(acted)))
    episodes, unfinished = EpisodeList(), []
    for episode in dataset.iterate_episodes():
        observations = _flat(episode.observations, seen)
        if len(observations) == len(episode.rewards):
            unfinished.append(str(episode.id))
            observations = np.vstack([observations, np.full((1, observations.shape[1]), np.nan)])
        episodes.add(
            episode.id,
            observation=observations[:-1],
            next_observation=observations[1:],
            action=episode.actions,
            reward=episode.rewards,
            terminated=episode.terminations,
            truncated=episode.truncations,
        )
    rows = episodes.rows()
    rows.actions, rows.task = (
        Actions.of(acted),
        dataset.env_spec.id if dataset.env_spec else imported.get("task"),
    )
    rows.names |= {
        role: imported.get(f"{role}_names", rows.names[role]) for role in ("observation", "action")
    }
    if unfinished:
        rows.warnings.append(f"these episodes lack their final observation: {listed(unfinished)}")
    return rows


def _flat(values: Any, space: spaces.Space[Any]) -> np.ndarray:
    """Gymnasium's `flatten`, for a whole episode at once."""
    if isinstance(space, spaces.Dict):
        return np.hstack([_flat(values[key], part) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([_flat(*pair) for pair in zip(values, space.spaces, strict=True)])
    if not isinstance(space, spaces.Box):
        return np.array([spaces.flatten(space, each) for each in values])
    if len(space.shape) > 1:
        raise UserError(f"its observations have shape {space.shape}; images are not supported")
    return np.reshape(values, (len(values), -1))
