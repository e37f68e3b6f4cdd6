"""Which of a container's columns to load, and what a file says of itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offpath_bench.data.logs.columns.roles import (
    IDS,
    VECTORS,
    Given,
    Roles,
    count_roles,
    find_roles,
    has_role,
    ignored,
    like,
)
from offpath_bench.data.logs.encoding import Encoding
from offpath_bench.data.logs.images import ImageStore
from offpath_bench.data.logs.provenance import Provenance
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.tables.table import Kind
from offpath_bench.tasks.spaces import Actions

# Arrays with one number an episode, which say where flat arrays are to be split.
SPLITS = r"(?:.*/)?(?:indices|lengths|(?:episode|ep|traj|trajectory)_?(?:ends|starts|lengths|lens|offsets))"
CLOCK = r"time|date|stamp|^ts?$|_at$"
MAX_CLOCKS = 3


@dataclass
class Facts:
    """A format's reader fills these in."""

    # Roles that the format fixes.
    columns: Given = field(default_factory=dict)
    actions: Actions | None = None
    # The actions are discrete, though the file may not say how many there are.
    discrete: bool = False
    # Of an import: the encoding that its values have already, and the user's names before it.
    encoding: Encoding | None = None
    names: dict[str, list[str]] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Chosen:
    roles: Roles
    categorical: set[str]
    splits: list[str]
    # Ignored columns that may hold times, to see whether the rows run backwards.
    clocks: list[str]


class Selection:
    """A `Choose` for the tables' readers."""

    def __init__(self, reading: Reading, needs_reward: bool) -> None:
        self.reading, self.needs_reward, self.facts = reading, needs_reward, Facts()
        # Columns that a file's path gives it.
        self.constants: dict[str, str] = {}
        self._chosen: dict[tuple[str, ...], Chosen] = {}
        # By the place of their column among the observation's, which is also that among the next one's.
        self.images: dict[int, ImageStore] = {}

    def numbered(self, place: int, name: str, images: Any) -> np.ndarray:
        if place not in self.images:
            self.images[place] = ImageStore(images.shape[1:])
        return self.images[place].add(name, images)

    @property
    def given(self) -> Given:
        return {**self.facts.columns, **self.reading.columns}

    def score(self, names: Sequence[str]) -> int:
        return count_roles(names, self.given)

    def has_actions(self, names: Sequence[str]) -> bool:
        return has_role(names, self.given, "action")

    def __call__(self, names: Sequence[str], dated: Sequence[str]) -> dict[str, Kind]:
        chosen = self.among(names, dated)
        kinds: dict[str, Kind] = dict.fromkeys(chosen.splits + chosen.clocks, "any")
        for role, own in chosen.roles.items():
            kind: Kind = "text" if role in IDS else "float32" if role in VECTORS else "numbers"
            kinds |= {name: "text" if name in chosen.categorical else kind for name in own}
        return kinds

    def among(self, names: Sequence[str], dated: Sequence[str] = ()) -> Chosen:
        key = (*names, *(name for name in self.constants if name not in names))
        if key not in self._chosen:
            self._chosen[key] = self._choose(key, dated)
        return self._chosen[key]

    def _choose(self, names: Sequence[str], dated: Sequence[str]) -> Chosen:
        roles = find_roles(names, self.given, self.needs_reward)
        categorical = {name for pattern in self.reading.categorical for name in like(names, pattern)}
        pairs = zip(roles["observation"], roles.get("next_observation", ()), strict=False)
        categorical |= {following for name, following in pairs if name in categorical}
        splits = [
            name for name in names if re.fullmatch(SPLITS, name, re.IGNORECASE) and "episode" not in roles
        ]
        unused = ignored(names, roles) if "time" not in self.given else []
        clocks = [name for name in unused if name in dated or re.search(CLOCK, name, re.IGNORECASE)]
        return Chosen(roles, categorical, splits, clocks[:MAX_CLOCKS])
