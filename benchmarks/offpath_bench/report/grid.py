"""The scores of one matrix at a glance: a row for each contest, and a column for each algorithm."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd

from offpath_bench.report.entrants import by_regime, titles


@dataclass(frozen=True)
class Mark:
    """An algorithm's best cell in a contest."""

    cell_id: str
    mean: float
    low: float
    high: float
    leads: bool
    # It leads, and its interval lies above that of every other algorithm's best cell.
    is_clear: bool
    has_diverged: bool


@dataclass(frozen=True)
class Row:
    title: str
    # A task without references has returns in place of scores.
    is_scored: bool
    data: float | None
    marks: dict[str, Mark]


@dataclass(frozen=True)
class Grid:
    matrix: str
    is_online: bool
    algorithms: list[str]
    rows: list[Row]


def grids(entries: pd.DataFrame, board: pd.DataFrame) -> Iterator[Grid]:
    """One for a matrix's fixed batches and one for its online runs, since other algorithms meet in each."""
    cells = entries[["matrix", "cell_id", "contest"]].drop_duplicates().merge(board)
    cells = cells.dropna(subset="return_mean")
    for (matrix, is_online), own in cells.groupby(["matrix", cells["dataset"].isna()]):
        names = titles(own)
        rows = [_row(each, names[each["contest"].iloc[0]]) for each in chain(*by_regime(own))]
        yield Grid(str(matrix), bool(is_online), _best_first(own), rows)


def _best_first(cells: pd.DataFrame) -> list[str]:
    """By their mean rank, since a phone shows only the first few. One that is absent ranks last."""
    returns = cells.pivot_table("return_mean", "contest", "algorithm", "max").astype(float)
    ranks = returns.rank(axis="columns", ascending=False, na_option="bottom")
    return list(ranks.mean().sort_values(kind="stable").index)


def _row(cells: pd.DataFrame, title: str) -> Row:
    best = cells.sort_values("return_mean", ascending=False, kind="stable").drop_duplicates("algorithm")
    is_scored = bool(best["score"].notna().all())
    mean, low, high, data = (
        ("score", "score_low", "score_high", "data_score")
        if is_scored
        else ("return_mean", "return_low", "return_high", "data_return")
    )
    records: list[Any] = best.to_dict("records")
    first, *others = records
    # A lone seed has no interval, and no comparison with NaN is true.
    is_clear = all(first[low] > each[high] for each in others)
    marks = {}
    for each in records:
        leads = bool(others) and each[mean] == first[mean]
        marks[each["algorithm"]] = Mark(
            each["cell_id"],
            each[mean],
            each[low],
            each[high],
            leads,
            leads and is_clear,
            each["diverged"] > 0,
        )
    return Row(title, is_scored, first[data] if pd.notna(first[data]) else None, marks)
