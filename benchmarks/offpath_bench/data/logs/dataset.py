"""Checked logs, cut into episodes."""

import hashlib
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from offpath_bench.data.logs.encoding import Encoding
from offpath_bench.data.logs.images import Images, fingerprints
from offpath_bench.data.logs.ledger import Ledger
from offpath_bench.data.logs.provenance import Provenance
from offpath_bench.support.files import replacing, require_format
from offpath_bench.tasks.spaces import Spaces

FORMAT_VERSION = 1
IMAGES_PREFIX = "images_"
OBSERVATIONS = ("observations", "next_observations")


def step_numbers(ends: np.ndarray) -> np.ndarray:
    """Each row's place in its episode, from 1."""
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    return np.arange(1, len(ends) + 1) - np.repeat(lengths.cumsum() - lengths, lengths)


@dataclass(frozen=True)
class Steps:
    """Every stored row. `ends` marks each episode's last, and is set wherever `terminated` is."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ends: np.ndarray
    # None if the source stores none; a row of NaN where an episode's last is missing.
    next_observations: np.ndarray | None = None
    # Which choices were allowed, [steps, choices], in the row's observation and in its next one.
    action_masks: np.ndarray | None = None
    next_action_masks: np.ndarray | None = None
    # The probability, or the density, with which the logger took the row's action.
    propensities: np.ndarray | None = None
    # The number of the row's group, such as a patient, which ties episodes together.
    groups: np.ndarray | None = None
    images: Images = field(default_factory=dict)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(np.flatnonzero(self.ends), prepend=-1)

    @cached_property
    def units(self) -> np.ndarray:
        """What is independent of the rest: for each episode, the number of its group or else its own."""
        ids = np.arange(len(self.lengths)) if self.groups is None else self.groups[self.ends]
        return np.unique(ids, return_inverse=True)[1]

    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.rewards.astype(np.float64), self.lengths.cumsum() - self.lengths)

    @cached_property
    def lacks_next(self) -> np.ndarray:
        return self.ends if self.next_observations is None else np.isnan(self.next_observations[:, 0])

    @cached_property
    def dropped(self) -> np.ndarray:
        """Nothing can be learned from a row that is cut off and has no next observation."""
        return self.lacks_next & ~self.terminated

    def following(self, rows: np.ndarray) -> np.ndarray:
        """The next observations of rows that are not dropped. A terminal one without any repeats its own."""
        if self.next_observations is None:
            return self.observations[rows + ~self.ends[rows]]
        found, lacking = self.next_observations[rows], self.lacks_next[rows]
        found[lacking] = self.observations[rows[lacking]]
        return found

    def kept(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are not dropped, and whether each is now its episode's last."""
        rows = np.flatnonzero(~self.dropped)
        return rows, (self.ends | np.roll(self.dropped, -1))[rows]

    def of_episodes(self, indices: np.ndarray) -> Self:
        """These episodes, in this order. An index may repeat."""
        lengths = self.lengths[indices]
        shifts = self.lengths.cumsum()[indices] - lengths.cumsum()
        rows = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        chosen, images = {name: array[rows] for name, array in self._by_row().items()}, {}
        for column, stored in self.images.items():
            numbers = [chosen[name][:, column] for name in OBSERVATIONS if name in chosen]
            used = np.unique(np.nan_to_num(numbers))
            for own in numbers:
                own[:] = np.where(np.isnan(own), np.nan, used.searchsorted(own))
            images[column] = stored[used.astype(int)]
        return type(self)(**chosen, images=images)

    def by_content(self, observations: np.ndarray) -> np.ndarray:
        """With each image's fingerprint for its number, which depends on the order of reading."""
        found = observations.astype(np.float64) if self.images else observations
        for column, prints in self._fingerprints.items():
            known = ~np.isnan(found[:, column])
            found[known, column] = prints[found[known, column].astype(int)]
        return found

    @cached_property
    def _fingerprints(self) -> dict[int, np.ndarray]:
        return {column: fingerprints(each) for column, each in self.images.items()}

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for name, array in self._by_row().items():
            digest.update(f"{name}{array.shape}".encode())
            digest.update(
                np.ascontiguousarray(self.by_content(array) if name in OBSERVATIONS else array).data
            )
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            np.savez(scratch, format_version=FORMAT_VERSION, **self.arrays())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as arrays:
            require_format(path, arrays["format_version"].item(), FORMAT_VERSION)
            return cls.of_arrays({name: arrays[name] for name in arrays.files if name != "format_version"})

    @classmethod
    def of_arrays(cls, arrays: dict[str, Any]) -> Self:
        names = {name: name.removeprefix(IMAGES_PREFIX) for name in arrays if name.startswith(IMAGES_PREFIX)}
        images = {int(column): arrays[name] for name, column in names.items()}
        return cls(**{name: array for name, array in arrays.items() if name not in names}, images=images)

    def arrays(self) -> dict[str, Any]:
        return self._by_row() | {f"{IMAGES_PREFIX}{column}": each for column, each in self.images.items()}

    def _by_row(self) -> dict[str, Any]:
        names = (each.name for each in fields(self))
        return {name: array for name in names if isinstance(array := getattr(self, name), np.ndarray)}


@dataclass(frozen=True, kw_only=True)
class Logs:
    steps: Steps
    spaces: Spaces
    # "task", "option", "file" or "assumed".
    actions_from: str
    # The user's columns, before the encoding.
    observation_names: list[str]
    action_names: list[str]
    mask_names: list[str]
    encoding: Encoding
    has_reward: bool
    ledger: Ledger
    provenance: Provenance
    ignored: list[str]
    warnings: list[str]
