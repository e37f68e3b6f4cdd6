"""How a policy's actions differ from the logged ones, in the user's labels and units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from offpath_bench.data.logs.translation import Columns, as_labels
from offpath_bench.support.wording import label, number, percent

MAX_CHOICES, MAX_SWAPS, MAX_AMOUNTS = 8, 5, 12
# Of the action columns, in one sentence.
MAX_NAMED = 2


@dataclass(frozen=True, eq=False)
class Crossing:
    """Steps by the logged choice, down, and the policy's, across."""

    names: list[str]
    counts: np.ndarray
    # How many rarer choices share the last row and column.
    pooled: int


@dataclass(frozen=True, eq=False)
class ChoiceDifference:
    logged: np.ndarray
    policy: np.ndarray
    # What the action columns hold for each choice.
    labels: pd.DataFrame

    @property
    def share(self) -> float:
        return float((self.logged != self.policy).mean())

    def column_shares(self) -> dict[str, float]:
        codes = {label(name): pd.factorize(values)[0] for name, values in self.labels.items()}
        return {name: float((own[self.logged] != own[self.policy]).mean()) for name, own in codes.items()}

    def name(self, choice: int) -> str:
        cells = [(label(name), label(values.iloc[choice])) for name, values in self.labels.items()]
        return cells[0][1] if len(cells) == 1 else f"({', '.join(map(' = '.join, cells))})"

    def crossing(self) -> Crossing:
        uses = np.bincount(np.concatenate([self.logged, self.policy]))
        used = np.count_nonzero(uses)
        shown = np.sort(np.argsort(-uses, kind="stable")[: used if used <= MAX_CHOICES + 1 else MAX_CHOICES])
        pooled, places = int(used - len(shown)), np.full(len(uses), len(shown))
        places[shown] = range(len(shown))
        names = [*map(self.name, shown), *[f"{pooled:,} others"] * bool(pooled)]
        counts = np.bincount(
            places[self.logged] * len(names) + places[self.policy], minlength=len(names) ** 2
        )
        return Crossing(names, counts.reshape(len(names), -1), pooled)

    def swaps(self) -> list[tuple[str, str, int]]:
        """The commonest changes: the logged choice, the policy's, and the steps."""
        choices = len(self.labels)
        pairs = (self.logged * choices + self.policy)[self.logged != self.policy]
        found, counts = np.unique(pairs, return_counts=True)
        return [
            (self.name(found[each] // choices), self.name(found[each] % choices), int(counts[each]))
            for each in np.argsort(-counts, kind="stable")[:MAX_SWAPS]
        ]

    def changes(self) -> sparse.csr_array:
        """For each step that differs: -1 at the logged choice, 1 at the new one, and 1 in a last column."""
        rows, choices = np.flatnonzero(self.logged != self.policy), len(self.labels)
        columns = np.concatenate([self.logged[rows], self.policy[rows], np.full(len(rows), choices)])
        entries = np.repeat([-1.0, 1.0, 1.0], len(rows)), (np.tile(rows, 3), columns)
        return sparse.csr_array(entries, shape=(len(self.logged), choices + 1))

    def describe(self, rows: np.ndarray) -> str:
        logged, policy = self.logged[rows], self.policy[rows]
        return (
            f"the logger most often gives {self._commonest(logged)}, the policy {self._commonest(policy)}; "
            f"they differ in {percent((logged != policy).mean())}"
        )

    def _commonest(self, choices: np.ndarray) -> str:
        counts = np.bincount(choices)
        return f"{self.name(int(counts.argmax()))} ({percent(counts.max() / len(choices))})"


@dataclass(frozen=True, eq=False)
class Amount:
    """One action column."""

    name: str
    logged: np.ndarray
    policy: np.ndarray

    @property
    def shift(self) -> float:
        return float((self.policy - self.logged).mean())

    @property
    def distance(self) -> float:
        """The mean in a step, so that rises and falls do not cancel."""
        return float(np.abs(self.policy - self.logged).mean())


@dataclass(frozen=True, eq=False)
class AmountDifference:
    # Each is [steps, action columns].
    logged: np.ndarray
    policy: np.ndarray
    names: list[str]

    @cached_property
    def _shifts(self) -> np.ndarray:
        """In standard deviations, so that columns in different units compare."""
        spread = np.concatenate([self.logged, self.policy]).std(0)
        return (self.policy - self.logged) / np.where(spread > 0, spread, 1)

    def amounts(self) -> list[Amount]:
        """The columns that change most."""
        return self._largest(np.abs(self._shifts).mean(0), MAX_AMOUNTS, slice(None))

    def changes(self) -> np.ndarray:
        """For each step, every column's shift and the size of it."""
        return np.hstack([self._shifts, np.abs(self._shifts)])

    def describe(self, rows: np.ndarray) -> str:
        return "; ".join(
            f"the logger's {each.name} averages {number(each.logged.mean())}, the policy's "
            f"{number(each.policy.mean())} (distance {number(each.distance, digits=3)})"
            for each in self._largest(np.abs(self._shifts[rows]).mean(0), MAX_NAMED, rows)
        )

    def _largest(self, sizes: np.ndarray, count: int, rows: np.ndarray | slice) -> list[Amount]:
        return [
            Amount(label(self.names[each]), self.logged[rows, each], self.policy[rows, each])
            for each in np.sort(np.argsort(-sizes, kind="stable")[:count])
        ]


Difference = ChoiceDifference | AmountDifference


def difference_of(logged: np.ndarray, policy: np.ndarray, columns: Columns) -> Difference:
    if choices := columns.spaces.actions.choices:
        labels = as_labels(np.arange(choices), columns)
        return ChoiceDifference(logged.astype(np.int64), policy.astype(np.int64), labels)
    before, after = (as_labels(each, columns).to_numpy(np.float64) for each in (logged, policy))
    return AmountDifference(before, after, columns.action_names)
