"""Reading a Minari dataset."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import minari
import numpy as np
import pyarrow.dataset
from gymnasium import spaces
from minari.dataset.minari_storage import MinariStorage
from minari.serialization import deserialize_space

from offpath_bench.data.logs.columns.cells import require_small
from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.data.logs.columns.selection import Facts, Selection
from offpath_bench.data.logs.encoding import Encoding
from offpath_bench.data.logs.images import is_image
from offpath_bench.data.logs.provenance import Provenance
from offpath_bench.data.tables.arrow import read_arrow
from offpath_bench.data.tables.frames import read_mapping
from offpath_bench.data.tables.table import Table, require_memory, steps_of
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import require_format
from offpath_bench.tasks.spaces import Actions

# Of the "offpath" entry in a dataset's metadata: with a "recipe" if it was made, and with names if imported.
FORMAT_VERSION = 1
# The roles that an episode's infos may hold.
IN_INFOS = ("action_mask", "next_action_mask", "propensity", "group")

Leaf = tuple[str, spaces.Space[Any]]


def read_minari(data_folder: Path, selection: Selection) -> Iterator[Table]:
    """A table for each episode."""
    if fixed := [role for role, names in selection.reading.columns.items() if names and role not in IN_INFOS]:
        raise UserError(f"a Minari dataset has no columns to name for the {fixed[0]}")
    metadata = MinariStorage.read_raw_metadata(data_folder)
    # Minari would get missing spaces by running whatever code the dataset names as its env.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise UserError("its metadata.json has no observation_space or no action_space")
    dataset = minari.MinariDataset(data_folder)
    seen, acted = (
        list(_leaves(f"{key}s", json.loads(metadata[f"{key}_space"]))) for key in ("observation", "action")
    )
    _describe(selection.facts, data_folder, metadata, dataset)
    pixels = sum(spaces.flatdim(space) for _, space in seen if _holds_images(space))
    width = 2 * (spaces.flatdim(dataset.observation_space) - pixels) + spaces.flatdim(dataset.action_space)
    require_memory(dataset.total_steps * width, dataset.total_steps * pixels)
    own = [name.replace("observations", "observation", 1) for name, _ in seen] if pixels else ["observation"]
    selection.facts.columns = {
        "observation": own,
        "next_observation": [f"next_{name}" for name in own],
        **selection.facts.columns,
    }
    infos = any(names for role, names in selection.given.items() if role in IN_INFOS)
    unfinished, steps = [], 0
    for number, stored in enumerate(_episodes(dataset, data_folder, infos, pixels > 0)):
        length = len(stored["rewards"])
        parts = [
            selection.numbered(place, name, stored[name])[:, None]
            if _holds_images(space)
            else _flat(stored[name], space)
            for place, (name, space) in enumerate(seen)
        ]
        observations = dict(zip(own, parts if pixels else [np.hstack(parts)], strict=True))
        if len(parts[0]) == length:
            unfinished.append(str(number))
            observations = {
                name: np.vstack([each, np.full((1, each.shape[1]), np.nan)])
                for name, each in observations.items()
            }
        actions = [stored[name] for name, _ in acted]
        columns = {
            **{name: each[:-1] for name, each in observations.items()},
            **{f"next_{name}": each[1:] for name, each in observations.items()},
            "action": np.column_stack(actions) if len(actions) > 1 else actions[0],
            "reward": stored["rewards"],
            "terminated": stored["terminations"],
            "truncated": stored["truncations"],
            "episode": np.array(number),
        } | {name: cells for name, cells in stored.items() if name.startswith("infos.")}
        names, steps = list(columns), steps + length
        chosen = selection(names, ())
        yield Table(names, {name: columns[name] for name in chosen}, steps_of(f"episode {number}"))
    if unfinished:
        selection.facts.warnings.append(f"these episodes lack their final observation: {listed(unfinished)}")
    if steps != dataset.total_steps:
        selection.facts.warnings.append(
            f"its episodes have {steps:,} steps, and its total_steps says {dataset.total_steps:,}; "
            "the dataset may be incomplete"
        )


def _describe(
    facts: Facts, data_folder: Path, metadata: dict[str, Any], dataset: minari.MinariDataset
) -> None:
    seen, acted = dataset.observation_space, dataset.action_space
    if not seen.is_np_flattenable:
        raise UserError(f"its observations are {seen}, which make no vector")
    parts = [space for _, space in _leaves("", json.loads(metadata["action_space"]))]
    facts.discrete = all(
        isinstance(each, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) for each in parts
    )
    if not (facts.discrete or isinstance(acted, spaces.Box)):
        raise UserError(f"its actions are {acted}, neither a vector nor discrete")
    facts.actions = Actions.of(acted)
    facts.provenance = Provenance(
        *(json.loads(metadata.get(key) or "{}") for key in ("env_spec", "eval_env_spec"))
    )
    if own := metadata.get("offpath"):
        require_format(data_folder, own.get("format_version"), FORMAT_VERSION)
    if own and "observation_names" in own:
        facts.encoding = Encoding.from_json(own.get("encoding"))
        facts.names = {
            role: own[f"{role}_names"]
            for role in ("observation", "action", "action_mask")
            if own.get(f"{role}_names")
        }
        facts.columns = own.get("columns", {})
        facts.provenance = Provenance.from_json(
            own.get("provenance") or ({"collected": {"id": own["task"]} if own["task"] else {}})
        )


def _leaves(name: str, stored: dict[str, Any]) -> Iterator[Leaf]:
    """In the order of the metadata, which is the task's. Minari's own `Dict` has its keys sorted."""
    if stored["type"] in ("Dict", "Tuple"):
        parts = stored["subspaces"]
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from _leaves(f"{name}.{key}", part)
    else:
        yield name, deserialize_space(stored)


def _episodes(
    dataset: minari.MinariDataset, data_folder: Path, infos: bool, images: bool
) -> Iterator[dict[str, np.ndarray]]:
    """Each one's arrays, with nested names joined by points."""

    def wanted(names: Any, _: Any) -> dict[str, Any]:
        return {name: "numbers" for name in names if infos or not name.startswith("infos")}

    # Images may be stored as JPEG, which only Minari's own reader decodes.
    if (kind := dataset.storage.FORMAT) == "hdf5" or images:
        for episode in dataset.iterate_episodes():
            yield read_mapping(_with_keys(vars(episode) | {"infos": episode.infos or {}}), wanted).columns
        return
    # Minari's own reader takes each 32,768 rows of these for an episode.
    for number in range(dataset.total_episodes):
        files = pyarrow.dataset.dataset(
            data_folder / str(number), format=kind, ignore_prefixes=["_", ".", "metadata"]
        )
        columns = read_arrow(files.to_table(), wanted).columns
        # All columns have the observations' length, and the others are padded to it.
        length = next(iter(dataset.storage.get_episode_metadata([number])))["total_steps"]
        yield {
            name: cells if name.startswith(("observations", "infos")) else cells[:length]
            for name, cells in columns.items()
        }


def _with_keys(values: Any) -> Any:
    if isinstance(values, tuple | dict):
        items = values.items() if isinstance(values, dict) else enumerate(values)
        return {key: _with_keys(part) for key, part in items}
    return values


def _holds_images(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and is_image(space.shape)


def _flat(values: np.ndarray, space: spaces.Space[Any]) -> np.ndarray:
    """Gymnasium's `flatten`, for a whole episode at once."""
    if not isinstance(space, spaces.Box):
        return np.array([spaces.flatten(space, each) for each in values])
    require_small("observation", (len(values), *space.shape))
    return values.reshape(len(values), -1)
