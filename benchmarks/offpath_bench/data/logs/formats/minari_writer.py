"""Storing logs as a Minari dataset."""

from dataclasses import asdict
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
from gymnasium.spaces import Box, Dict
from h5py import h5a, h5d, h5g, h5s, h5t
from minari.dataset.minari_storage import MinariStorage

from offpath_bench.data.destination import new_folder
from offpath_bench.data.logs.dataset import Logs
from offpath_bench.data.logs.episodes.breaks import leads_on
from offpath_bench.data.logs.formats.minari_files import FORMAT_VERSION, IN_INFOS
from offpath_bench.data.logs.images import Images
from offpath_bench.data.logs.provenance import Provenance
from offpath_bench.support.versions import versions


def write_minari(logs: Logs, folder: Path, dataset_id: str, task: str | None) -> tuple[int, int]:
    """Returns the numbers of steps and episodes."""
    steps = logs.steps
    rows, ends = steps.kept()
    if steps.next_observations is not None:
        # Minari keeps one observation between two steps, so an episode must end where the two differ.
        ends |= ~leads_on(steps.observations, steps.next_observations)[rows]
    last_rows = rows[ends]
    bounds = np.append(0, np.flatnonzero(ends) + 1)
    optional = (steps.action_masks, steps.next_action_masks, steps.propensities, steps.groups)
    infos = {role: each for role, each in zip(IN_INFOS, optional, strict=True) if each is not None}
    provenance = Provenance({"id": task}) if task and not logs.provenance.collected else logs.provenance
    with new_folder(folder) as scratch:
        parts = _parts(steps.observations[:1], steps.images)
        boxes: dict[str, Any] = {name: _box(each) for name, each in parts.items()}
        seen = Dict(boxes) if len(boxes) > 1 else boxes[""]
        storage = MinariStorage.new(
            scratch / "data", seen, logs.spaces.actions.gym_space(), jpeg_encoding=False
        )
        # Minari's own writer takes several times as long for each episode.
        with h5py.File(scratch / "data" / "main_data.hdf5", "w") as file:
            for number, ((start, stop), final) in enumerate(
                zip(pairwise(bounds), steps.following(last_rows), strict=True)
            ):
                own = slice(rows[start], rows[stop - 1] + 1)
                parts = _parts(np.vstack([steps.observations[own], final]), steps.images)
                arrays = {
                    **{f"observations/{name}".rstrip("/"): each for name, each in parts.items()},
                    "actions": steps.actions[own],
                    "rewards": steps.rewards[own],
                    "terminations": steps.terminated[own],
                    "truncations": ends[start:stop] & ~steps.terminated[own],
                }
                _write_episode(file, number, arrays, {role: each[own] for role, each in infos.items()})
        record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "task": task,
            "observation_names": logs.observation_names,
            "action_names": logs.action_names,
            "action_mask_names": logs.mask_names,
            "encoding": asdict(logs.encoding),
            "columns": {role: [f"infos.{role}"] for role in infos}
            | ({} if logs.has_reward else {"reward": []}),
            "provenance": asdict(provenance),
            "warnings": logs.warnings,
            "versions": versions(),
        }
        counts = {
            "total_steps": len(rows),
            "total_episodes": len(last_rows),
            "dataset_size": storage.get_size(),
        }
        storage.update_metadata(
            {"dataset_id": dataset_id, "minari_version": minari.__version__, **counts, "offpath": record}
        )
    return len(rows), len(last_rows)


def _parts(observations: np.ndarray, images: Images) -> dict[str, np.ndarray]:
    """Each image, and each stretch of columns between them, under names that sort in their order."""
    edges = sorted({0, observations.shape[1], *images, *(column + 1 for column in images)})
    parts = [
        images[start][observations[:, start].astype(int)] if start in images else observations[:, start:stop]
        for start, stop in pairwise(edges)
    ]
    return {f"part_{place:03}" if len(parts) > 1 else "": each for place, each in enumerate(parts)}


def _box(rows: np.ndarray) -> Box:
    low, high = (0, 255) if rows.dtype == np.uint8 else (-np.inf, np.inf)
    return Box(low, high, rows.shape[1:], rows.dtype.type)


def _write_episode(
    file: h5py.File, number: int, arrays: dict[str, np.ndarray], infos: dict[str, np.ndarray]
) -> None:
    """With h5py's low-level calls, since a log may have a great many short episodes."""
    group = h5g.create(file.id, f"episode_{number}".encode())
    # Minari cannot print an episode without it.
    h5g.create(group, b"infos")
    if "observations" not in arrays:
        h5g.create(group, b"observations")
    for name, array in (arrays | {f"infos/{role}": each for role, each in infos.items()}).items():
        kind, shape = _hdf5_type(array.dtype), h5s.create_simple(array.shape)
        h5d.create(group, name.encode(), kind, shape).write(
            h5s.ALL, h5s.ALL, np.ascontiguousarray(array), kind
        )
    for name, count in {"id": number, "total_steps": len(arrays["rewards"])}.items():
        h5a.create(group, name.encode(), h5t.NATIVE_INT64, h5s.create(h5s.SCALAR)).write(
            np.array(count, np.int64)
        )


@cache
def _hdf5_type(dtype: np.dtype) -> h5t.TypeID:
    return h5t.py_create(dtype, logical=True)
