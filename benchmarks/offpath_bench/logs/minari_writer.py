"""Storing logs as a Minari dataset."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import h5py
import minari
import numpy as np
from gymnasium.spaces import Box
from minari.dataset.minari_storage import MinariStorage

from offpath_bench.errors import UserError
from offpath_bench.files import slug
from offpath_bench.logs.boundaries import leads_on
from offpath_bench.logs.dataset import Logs
from offpath_bench.logs.locations import minari_root
from offpath_bench.versions import versions

FORMAT_VERSION = 1
MINARI_ID = r"(?:[-\w]+/)*[-\w]+-v[0-9]+"


def destination(out: Path | None, dataset_id: str | None, stem: str) -> tuple[Path, str]:
    """A new dataset's folder and id. Without `out` it lies where `minari.load_dataset` looks."""
    name = slug(out.name if out else stem)
    dataset_id = dataset_id or (name if re.fullmatch(MINARI_ID, name) else f"{name}-v0")
    if not re.fullmatch(MINARI_ID, dataset_id):
        raise UserError(f"a Minari id looks like name-v0 or group/name-v0; got {dataset_id!r}")
    folder = out or minari_root() / dataset_id
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already; choose another --out or --id")
    return folder.resolve(), dataset_id


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `folder` once the block has ended without an error."""
    scratch = folder.with_name(f".{os.getpid()}.{folder.name}")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_minari(logs: Logs, folder: Path, dataset_id: str, task: str | None) -> tuple[int, int]:
    """Returns the numbers of steps and episodes."""
    steps = logs.steps
    rows, ends = steps.kept()
    if steps.next_observations is not None:
        # Minari keeps one observation between two steps, so an episode must end where the two differ.
        ends |= np.append(~leads_on(steps.observations, steps.next_observations), True)[rows]
    last_rows = rows[ends]
    bounds = np.append(0, np.flatnonzero(ends) + 1)
    with new_folder(folder) as scratch:
        seen = Box(-np.inf, np.inf, (logs.spaces.observation_size,), np.float32)
        storage = MinariStorage.new(scratch / "data", seen, logs.spaces.actions.gym_space())
        # Minari's own writer takes several times as long for each episode.
        with h5py.File(scratch / "data" / "main_data.hdf5", "w") as file:
            for number, ((start, stop), final) in enumerate(
                zip(pairwise(bounds), steps.following(last_rows), strict=True)
            ):
                own = slice(rows[start], rows[stop - 1] + 1)
                group = file.create_group(f"episode_{number}")
                group.attrs.update(id=number, total_steps=stop - start)
                group["observations"] = np.vstack([steps.observations[own], final])
                # Minari cannot print an episode without it.
                group.create_group("infos")
                group["actions"], group["rewards"] = steps.actions[own], steps.rewards[own]
                group["terminations"] = steps.terminated[own]
                group["truncations"] = ends[start:stop] & ~steps.terminated[own]
        record = {
            "format_version": FORMAT_VERSION,
            "task": task,
            "observation_names": logs.observation_names,
            "action_names": logs.action_names,
            "warnings": logs.warnings,
            "versions": versions(),
        }
        counts = {"total_steps": len(rows), "total_episodes": len(last_rows)}
        storage.update_metadata(
            {"dataset_id": dataset_id, "minari_version": minari.__version__, **counts, "offpath": record}
        )
    return len(rows), len(last_rows)
