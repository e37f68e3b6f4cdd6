"""Rows from a source that stores each episode apart."""

from bisect import bisect_right
from collections import defaultdict

import numpy as np

from offpath_bench.data.logs.rows import Rows, checked, column_names
from offpath_bench.support.errors import UserError


class EpisodeList:
    def __init__(self) -> None:
        self.parts: dict[str, list[np.ndarray]] = defaultdict(list)
        self.names: dict[str, list[str]] = {}
        self.ids: list[int] = []
        self.starts = [0]

    def add(self, id: int, **arrays: np.ndarray) -> None:
        length = len(arrays["reward"])
        for role, array in arrays.items():
            names = column_names(role, array.shape)
            if len(array) != length or len(self.names.setdefault(role, names)) != len(names):
                raise UserError(
                    f"episode {id} is ragged: its {role} has shape {array.shape}, "
                    f"where {length} steps of {len(self.names.get(role, names))} were expected"
                )
            self.parts[role].append(checked(role, array, names, lambda row: f"episode {id}, step {row}"))
        self.ids.append(id)
        self.starts.append(self.starts[-1] + length)

    def rows(self) -> Rows:
        if not self.ids:
            raise UserError("it has no episodes")
        # One role at a time, so that only that one is held twice.
        values = {role: np.concatenate(self.parts.pop(role)) for role in list(self.parts)}
        values["episode"] = np.repeat(np.arange(len(self.ids)), np.diff(self.starts))
        return Rows(values, self.names, self._place)

    def _place(self, row: int) -> str:
        index = bisect_right(self.starts, row) - 1
        return f"episode {self.ids[index]}, step {row - self.starts[index]}"
