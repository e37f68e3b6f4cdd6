"""A source's tables, one after another: its files, its groups, or the envs of its arrays."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from offpath_bench.data.logs.columns.cells import column_names, read_cells
from offpath_bench.data.logs.columns.lengths import Columns, even_out
from offpath_bench.data.logs.columns.roles import ignored, listed
from offpath_bench.data.logs.columns.selection import Chosen, Selection
from offpath_bench.data.logs.columns.stacks import unstacked
from offpath_bench.data.logs.images import is_image
from offpath_bench.data.tables.notation import Notation
from offpath_bench.data.tables.table import Place, Table
from offpath_bench.support.errors import UserError


class Parts:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        # By role and name: a [rows, width] array for each part, and that width.
        self.cells: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
        self.widths: dict[str, dict[str, int]] = {}
        self.clocks: dict[str, list[np.ndarray]] = defaultdict(list)
        # The index of each part's first row, and last the number of rows.
        self.starts = [0]
        self.categorical: set[str] = set()
        self.warnings: list[str] = []
        self.decimal = "."
        self._unused: dict[str, None] = {}
        self._holds_images: dict[int, bool] = {}
        self._places: list[tuple[str, Place]] = []

    def __len__(self) -> int:
        return len(self._places)

    @property
    def ignored(self) -> list[str]:
        return [name for name in self._unused if not any(name in own for own in self.widths.values())]

    def place(self, row: int) -> str:
        part = bisect_right(self.starts, row) - 1
        prefix, place = self._places[part]
        return prefix + place(row - self.starts[part])

    def add(self, tables: Iterable[Table], prefix: str = "") -> None:
        """`prefix` names their file, where there are several."""
        selection = self.selection
        for table in tables:
            chosen = selection.among(table.names)
            if selection.reading.decimal:
                table.notation = Notation.given(selection.reading.decimal)
            for name, text in selection.constants.items():
                table.columns.setdefault(name, np.array(text, object))
            self._unused |= dict.fromkeys(ignored(table.names, chosen.roles))
            for part in unstacked(table, chosen.roles, selection.reading.time_axis):
                self._add(part, chosen, prefix)
            self.warnings += [prefix + warning for warning in table.warnings]
            # Its `place` stays in use, and may hold on to it.
            table.columns.clear()

    def _add(self, table: Table, chosen: Chosen, prefix: str) -> None:
        self._number_images(table, chosen)
        columns: Columns = {
            role: {name: read_cells(table, name, role, name in chosen.categorical) for name in own}
            for role, own in chosen.roles.items()
            if role != "episode_start" or role in self.selection.given
        }
        self._add_spelled_starts(table, chosen, columns)
        splits = {name: table.columns[name] for name in chosen.splits if name in table.columns}
        if not (count := even_out(columns, splits)):
            return
        self._require_alike(columns, table.place)
        for role, own in columns.items():
            for name, cells in own.items():
                self.cells[role][name].append(cells.reshape(count, -1))
        for name in table.columns.keys() & chosen.clocks:
            if table.columns[name].shape == (count,):
                self.clocks[name].append(table.columns[name])
        self._places.append((prefix, table.place))
        self.starts.append(self.starts[-1] + count)
        self.categorical |= chosen.categorical
        self.decimal = table.notation.decimal

    def _number_images(self, table: Table, chosen: Chosen) -> None:
        for role in ("observation", "next_observation"):
            for place, name in enumerate(chosen.roles.get(role, ())):
                found = is_image(table.columns[name].shape[1:])
                if found != self._holds_images.setdefault(place, found):
                    held = "an image" if found else "no image"
                    raise UserError(f"{table.where(name)(0)} holds {held}, unlike the first observation")
                if found:
                    table.columns[name] = self.selection.numbered(place, name, table.columns[name])

    def _add_spelled_starts(self, table: Table, chosen: Chosen, columns: Columns) -> None:
        """A column with such a name may hold something else, such as each episode's date."""
        for name in chosen.roles.get("episode_start", ()) if "episode_start" not in columns else ():
            self._unused[name] = None
            with suppress(UserError):
                cells, actions = table.numbers(name, flag=True), table.columns[chosen.roles["action"][0]]
                if cells.size >= len(actions) and np.isin(cells, (0, 1)).all():
                    columns["episode_start"] = {name: cells}

    def _require_alike(self, columns: Columns, place: Place) -> None:
        widths = {
            role: {name: math.prod(cells.shape[1:]) for name, cells in own.items()}
            for role, own in columns.items()
        }
        self.widths = self.widths or widths
        for role in sorted(self.widths.keys() | widths.keys()) if widths != self.widths else ():
            found, before = widths.get(role, {}), self.widths.get(role, {})
            if found != before:
                raise UserError(
                    f"from {place(0)} on, the {role} is {listed(flat_names(found))}; "
                    f"before, it is {listed(flat_names(before))}"
                )


def flat_names(widths: dict[str, int]) -> list[str]:
    return [each for name, width in widths.items() for each in column_names(name, width)]
