"""From a source's tables to its rows."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from offpath_bench.data.logs.encoding import Label
from offpath_bench.data.logs.ledger import Ledger, Tally
from offpath_bench.data.logs.lengths import Columns, even_out
from offpath_bench.data.logs.reading import MAX_MAGNITUDE
from offpath_bench.data.logs.roles import FLAGS, IDS, MASKS, VECTORS, ignored, like, listed
from offpath_bench.data.logs.rows import Rows
from offpath_bench.data.logs.selection import Chosen, Selection
from offpath_bench.data.logs.stacks import unstacked
from offpath_bench.data.logs.cells import column_names, read_cells, read_times
from offpath_bench.data.tables.labels import factorized
from offpath_bench.data.tables.notation import Notation
from offpath_bench.data.tables.table import Place, Table
from offpath_bench.support.errors import UserError, unknown

SWITCHES = (*FLAGS, "episode_start")


class Gathering:
    """Each table that is added is a part: a file, a group or an env."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.parts: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
        self.places: list[Place] = []
        self.starts = [0]
        self.categorical: set[str] = set()
        self.ignored: dict[str, None] = {}
        self.warnings: list[str] = []
        self.decimal = "."
        self.shapes: dict[str, dict[str, int]] = {}

    def add(self, tables: Iterable[Table], prefix: str = "") -> None:
        """`prefix` names their file, where there are several."""
        for whole in tables:
            chosen = self.selection.among(whole.names)
            if decimal := self.selection.reading.decimal:
                whole.notation = Notation.given(decimal)
            self.ignored |= dict.fromkeys(ignored(whole.names, chosen.roles))
            whole.columns = {name: np.array(text, object) for name, text in self.selection.constants.items()} | whole.columns
            for table in unstacked(whole, chosen.roles, self.selection.reading.time_axis):
                self._add(table, chosen, prefix)
            whole.columns.clear()

    def _add(self, table: Table, chosen: Chosen, prefix: str) -> None:
        columns: Columns = {
            role: {name: read_cells(table, name, role, name in chosen.categorical) for name in own}
            for role, own in chosen.roles.items()
            if role != "episode_start"
        }
        self._add_starts(table, chosen, columns)
        count = even_out(columns, {name: table.columns[name] for name in chosen.splits if name in table.columns})
        self.warnings += [prefix + warning for warning in table.warnings]
        if not count:
            return
        shapes = {
            role: {name: math.prod(cells.shape[1:]) for name, cells in own.items()}
            for role, own in columns.items()
            if own
        }
        self._require_alike(shapes, table.place)
        for role, own in columns.items():
            for name, cells in own.items():
                self.parts[role][name].append(cells.reshape(count, -1))
        for name in chosen.clocks:
            if name in table.columns and table.columns[name].shape == (count,):
                self.parts["clock"][name].append(table.columns[name])
        place = table.place
        self.places.append((lambda row: prefix + place(row)) if prefix else place)
        self.starts.append(self.starts[-1] + count)
        self.categorical |= chosen.categorical
        self.decimal = table.notation.decimal

    def _add_starts(self, table: Table, chosen: Chosen, columns: Columns) -> None:
        """A column that is only spelled like them may hold something else, such as each episode's date."""
        for name in chosen.roles.get("episode_start", ()):
            if "episode_start" in self.selection.given:
                columns["episode_start"] = {name: table.numbers(name, flag=True)}
                return
            self.ignored[name] = None
            with suppress(UserError):
                cells = table.numbers(name, flag=True)
                if cells.size >= len(table.columns[chosen.roles["action"][0]]) and np.isin(cells, (0, 1)).all():
                    columns["episode_start"] = {name: cells}

    def _require_alike(self, shapes: dict[str, dict[str, int]], place: Place) -> None:
        self.shapes = self.shapes or shapes
        for role in self.shapes.keys() | shapes.keys() if shapes != self.shapes else ():
            found, before = (each.get(role, {}) for each in (shapes, self.shapes))
            if found != before:
                names = [[flat for item in each.items() for flat in column_names(*item)] for each in (found, before)]
                raise UserError(f"from {place(0)} on, the {role} is {listed(names[0])}; before, it is {listed(names[1])}")

    def place(self, row: int) -> str:
        part = bisect_right(self.starts, row) - 1
        return self.places[part](row - self.starts[part])

    def rows(self) -> Rows:
        if not self.places:
            raise UserError("it has no steps")
        names = {
            role: [flat for item in own.items() for flat in column_names(*item)] for role, own in self.shapes.items()
        }
        count = self.starts[-1]
        values = {"row": np.arange(count), "part": np.arange(len(self.places)).repeat(np.diff(self.starts))}
        rows = Rows(values, names, {}, self.place, Ledger(Tally()), warnings=self.warnings)
        self._require_widths(names)
        self._gather_vectors(rows)
        for role in names.keys() - VECTORS:
            values[role] = self._gather(rows, role)
        values.setdefault("reward", np.zeros(count, np.float32))
        self._settle_switches(rows)
        rows.ledger.read = Tally.of(values["reward"])
        for name, parts in self.parts["clock"].items():
            with suppress(UserError, TypeError):
                times = read_times({name: np.concatenate(parts)}, self.place)
                # Other numbers may be durations.
                if len(times) == count and (np.nanmin(times, initial=np.inf) > 1e8 or re.fullmatch("(?i)t|ts|time|time.?stamp", name)):
                    rows.clocks[name] = times
        for own in self.shapes.values():
            self.ignored = {name: None for name in self.ignored if name not in own}
        return rows

    def _require_widths(self, names: dict[str, list[str]]) -> None:
        width = len(names["observation"])
        if len(following := names.get("next_observation", names["observation"])) != width:
            raise UserError(f"its observations have {width} columns, and its next observations {len(following)}")
        for role, own in self.shapes.items():
            if role not in (*VECTORS, *MASKS) and max(own.values()) > 1:
                raise UserError(
                    f"the {role} must be one number a step, and it has {len(names[role])}: {names[role][0]!r}, ..."
                )

    def _joined(self, role: str, name: str) -> np.ndarray:
        parts = self.parts[role].pop(name)
        if role in VECTORS and name not in self.categorical and any(each.dtype == object for each in parts):
            for start, cells in zip(self.starts, parts, strict=False):
                if cells.dtype != object and not np.isnan(cells).all():
                    raise UserError(f"column {name!r} holds numbers from {self.place(start)} on, and words elsewhere")
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _gather_vectors(self, rows: Rows) -> None:
        declared = self._declared(rows.names)
        for role, *others in (("observation", "next_observation"), ("action",)):
            roles = [role, *(each for each in others if each in rows.names)]
            # A column and its next one share their labels.
            columns = [[column for name in self.shapes[each] for column in self._joined(each, name).T] for each in roles]
            matrices = [np.empty((len(rows), len(rows.names[role])), np.float32) for _ in roles]
            labels: dict[int, list[Label]] = {}
            for index, name in enumerate(rows.names[role]):
                pair = [own.pop(0) for own in columns]
                if name in declared or any(each.dtype == object for each in pair):
                    codes, labels[index] = factorized(np.concatenate(pair), self.decimal)
                    pair = np.split(np.where(codes < 0, np.nan, codes), len(pair))
                for each, matrix, cells in zip(roles, matrices, pair, strict=True):
                    matrix[:, index] = self._within_range(cells, rows.names[each][index])
            rows.values |= dict(zip(roles, matrices, strict=True))
            rows.labels[role] = labels

    def _declared(self, names: dict[str, list[str]]) -> set[str]:
        """The columns that --categorical names. One may be a single number of a vector."""
        widths = self.shapes["observation"] | self.shapes["action"]
        flat, found = names["observation"] + names["action"], set()
        for pattern in self.selection.reading.categorical:
            whole = [each for name in like(list(widths), pattern) for each in column_names(name, widths[name])]
            if not (matching := whole or like(flat, pattern)):
                raise UserError(f"for --categorical: {unknown('observation or action column', pattern, flat)}")
            found |= set(matching)
        return found

    def _gather(self, rows: Rows, role: str) -> np.ndarray:
        columns = {name: self._joined(role, name) for name in self.shapes[role]}
        if role in IDS:
            return combined_ids(*(self._ids(cells[:, 0]) for cells in columns.values()))
        if role in ("time", "step"):
            return read_times({name: cells[:, 0] for name, cells in columns.items()}, self.place)
        cells, name = np.hstack(list(columns.values())), rows.names[role][0]
        if role in (*SWITCHES, *MASKS):
            rows.values[role] = cells
            rows.refuse((cells != 0) & (cells != 1) & ~np.isnan(cells), role, "a flag must be 0, 1, true or false")
        if role == "reward" and (scale := self.selection.reading.reward_scale) != 1:
            # Adding 0 turns a negated 0 into 0.
            cells = cells.astype(np.float64) * scale + 0.0
        return (cells if role in MASKS else self._within_range(cells[:, 0], name)).astype(np.float32)

    def _ids(self, cells: np.ndarray) -> np.ndarray:
        return factorized(cells, self.decimal)[0] if cells.dtype == object else pd.factorize(cells)[0]

    def _within_range(self, cells: np.ndarray, name: str) -> np.ndarray:
        """It is checked before float32 could hide the value."""
        if (bad := np.abs(cells) > np.float64(MAX_MAGNITUDE)).any():
            row = int(bad.argmax())
            raise UserError(
                f"{self.place(row)}, column {name!r} is {cells[row]:g}; "
                f"values must be finite and within ±{MAX_MAGNITUDE:g}"
            )
        return cells

    def _settle_switches(self, rows: Rows) -> None:
        """A row that is no step may leave its flags empty."""
        is_step = ~rows.lacks("action") & ~rows.lacks("reward")
        for role in SWITCHES:
            if role in rows.values:
                rows.refuse(rows.lacks(role) & is_step, role, "a flag must be 0, 1, true or false")
                rows.values[role] = rows.values[role] == 1


def combined_ids(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Ids of several columns as one, numbered in the order of their first rows. A missing one is -1."""
    ids = first
    for other in others:
        missing = (ids < 0) | (other < 0)
        ids = np.where(missing, -1, pd.factorize(ids * (other.max() + 1) + other)[0])
    return ids
