"""A source's rows by role, on their way to being steps."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from offpath_bench.data.logs.columns.roles import FLAGS
from offpath_bench.data.logs.encoding import Label
from offpath_bench.data.logs.images import Images
from offpath_bench.data.logs.ledger import Ledger
from offpath_bench.data.tables.table import Place
from offpath_bench.support.errors import UserError

# The marks of an end that has no flag: an episode's last row, and the row before a gap within one.
BREAKS = ("last", "gap")


@dataclass
class Rows:
    # For each role that the source has: [rows, width] for vectors and masks, and [rows] for the others.
    # NaN is missing. Besides, "row" is the index in the source, and "part" numbers its files or groups.
    values: dict[str, np.ndarray]
    # A name for each of a role's columns.
    names: dict[str, list[str]]
    # For the observation and the action: the labels of each categorical column, whose values index them.
    labels: dict[str, dict[int, list[Label]]]
    source_place: Place
    ledger: Ledger
    # Columns of times that have no role, by their names.
    clocks: dict[str, np.ndarray] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    images: Images = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values["row"])

    def place(self, row: int | np.integer) -> str:
        return self.source_place(int(self.values["row"][row]))

    def first(self, chosen: np.ndarray) -> str:
        return self.place(chosen.argmax())

    def marked(self, *roles: str) -> np.ndarray:
        """Whether any of these flags is set."""
        return np.any([np.zeros(len(self), bool), *(self.values[r] for r in roles if r in self.values)], 0)

    @property
    def flagged(self) -> np.ndarray:
        return self.marked(*FLAGS)

    @property
    def ending(self) -> np.ndarray:
        """The rows that a flag or a break makes their episode's last."""
        return self.marked(*BREAKS, *FLAGS)

    @property
    def has_ids(self) -> bool:
        return "episode" in self.names

    def lacks(self, role: str) -> np.ndarray:
        values = self.values[role]
        return np.isnan(values) if values.ndim == 1 else np.isnan(values).all(1)

    def take(self, order: np.ndarray) -> None:
        for role in self.values:
            self.values[role] = self.values[role][order]

    def leave_out(self, chosen: np.ndarray, reason: str, advice: str | None = None) -> None:
        """Count the rows in the ledger. A break among them moves to the row above."""
        if chosen.all():
            raise UserError(f"no step is left: it has only rows {reason}")
        if not chosen.any():
            return
        self.ledger.leave_out(self.values["reward"][chosen], reason, advice)
        kept = np.flatnonzero(~chosen)
        breaks = {
            role: np.logical_or.reduceat(self.values[role], kept) for role in BREAKS if role in self.values
        }
        self.take(kept)
        if breaks:
            # A gap at the start of one episode is no gap in the one before.
            breaks["gap"] &= self.values["gap"] | ~self.values["last"]
        self.values |= breaks

    def refuse(self, bad: np.ndarray, role: str, rule: str) -> None:
        """`bad` has the shape of the role's values."""
        if bad.any():
            row, column = divmod(int(bad.argmax()), bad[0].size)
            value = self.values[role][row].flat[column]
            shown = "empty or NaN" if np.isnan(value) else f"{value:g}"
            raise UserError(f"{self.place(row)}, column {self.names[role][column]!r} is {shown}; {rule}")


def below(marks: np.ndarray, first: bool = False) -> np.ndarray:
    """The rows just below the marked ones."""
    return np.append(first, marks[:-1])


def above(marks: np.ndarray) -> np.ndarray:
    return np.append(marks[1:], False)


def changes(ids: np.ndarray) -> np.ndarray:
    """The last row of each stretch of equal ids."""
    return np.append(ids[1:] != ids[:-1], True)


def stretches(ends: np.ndarray) -> np.ndarray:
    """For each row, the number of the stretch that it lies in."""
    return np.cumsum(below(ends))


def combined_ids(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Ids of several columns as one, numbered in the order of their first rows. A missing one is -1."""
    ids = first
    for other in others:
        missing = (ids < 0) | (other < 0)
        ids = np.where(missing, -1, pd.factorize(ids * (other.max() + 1) + other)[0])
    return ids
