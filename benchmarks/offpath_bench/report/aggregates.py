"""Comparisons across tasks, each over the contests in which all of its entrants have a result."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from offpath_bench.matrix.results.statistics import interquartile_means, probability_of_improvement
from offpath_bench.matrix.results.tables import Columns, table
from offpath_bench.regimes.catalog import REGIMES

# The pairs of a wider sweep would take minutes, and nobody would read them.
MAX_PAIRED_ENTRANTS = 12

_IQM = ["iqm", "iqm_low", "iqm_high"]
_SCOPE: Columns = {"matrix": "string", "comparison": "Int64", "regimes": "string", "tasks": "string"}
AGGREGATE_COLUMNS: Columns = {
    **_SCOPE,
    **dict.fromkeys(["algorithm", "entrant"], "string"),
    **dict.fromkeys(["cells", "runs"], "Int64"),
    **dict.fromkeys(_IQM, "float64"),
}
PAIR_COLUMNS: Columns = {
    **_SCOPE,
    **dict.fromkeys(["entrant", "rival"], "string"),
    "cells": "Int64",
    **dict.fromkeys(["probability", "probability_low", "probability_high"], "float64"),
}


@dataclass(frozen=True)
class Comparison:
    entrants: frozenset[str]
    contests: frozenset[int]

    def lies_within(self, other: "Comparison") -> bool:
        return self.contests == other.contests and self.entrants < other.entrants


def aggregates(entries: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The interquartile means of the scores, and for each pair the probability of improvement."""
    means, pairs = [], []
    for matrix, wanted in entries.groupby("matrix"):
        for number, comparison in enumerate(_comparisons(wanted), 1):
            runs = wanted[
                wanted["entrant"].isin(comparison.entrants) & wanted["contest"].isin(comparison.contests)
            ]
            runs, scope = runs.dropna(subset="final_return"), {"matrix": matrix, "comparison": number}
            means += [scope | row for row in _means(runs)]
            pairs += [scope | row for row in _pairs(runs)]
    return table(means, AGGREGATE_COLUMNS), table(pairs, PAIR_COLUMNS)


def _comparisons(wanted: pd.DataFrame) -> list[Comparison]:
    """Each field of entrants that the matrix sets up, over all regimes and then in each."""
    fields = dict.fromkeys(frozenset(names) for _, names in wanted.groupby("contest")["entrant"])
    scopes = [wanted, *(wanted[wanted["regime"] == regime] for regime in REGIMES)]
    found = dict.fromkeys(
        _comparison(field, scope) for field in sorted(fields, key=len, reverse=True) for scope in scopes
    )
    return [each for each in found if each.contests and not any(map(each.lies_within, found))]


def _comparison(field: frozenset[str], scope: pd.DataFrame) -> Comparison:
    runs = _in_full_contests(field, scope).dropna(subset="final_return")
    # One that has no result yet would otherwise take every contest away from the others.
    present = frozenset(runs["entrant"])
    return Comparison(present, frozenset(_in_full_contests(present, runs)["contest"]))


def _in_full_contests(field: frozenset[str], runs: pd.DataFrame) -> pd.DataFrame:
    runs = runs[runs["entrant"].isin(field)]
    return runs[runs.groupby("contest")["entrant"].transform("nunique") == len(field)]


def _means(runs: pd.DataFrame) -> list[dict[str, object]]:
    """A task without references has no score, and is left out."""
    runs = runs[~runs["contest"].isin(runs["contest"][runs["score"].isna()])]
    estimates, scope = interquartile_means(runs, "score", "contest", "entrant"), _scope(runs)
    facts = runs.groupby("entrant").agg(algorithm=("algorithm", "first"), runs=("score", "size"))
    rows = [
        scope
        | {"entrant": entrant, "algorithm": algorithm, "runs": count}
        | dict(zip(_IQM, estimates[entrant], strict=True))
        for entrant, algorithm, count in facts.itertuples()
    ]
    return sorted(rows, key=lambda row: -estimates[row["entrant"]].value)


def _pairs(runs: pd.DataFrame) -> Iterator[dict[str, object]]:
    if runs["entrant"].nunique() > MAX_PAIRED_ENTRANTS:
        return
    scope = _scope(runs)
    for (first, ours), (second, theirs) in combinations(runs.groupby("entrant"), 2):
        value, low, high = probability_of_improvement(ours, theirs, "final_return", "contest")
        for row in ((first, second, value, low, high), (second, first, 1 - value, 1 - high, 1 - low)):
            names = ["entrant", "rival", "probability", "probability_low", "probability_high"]
            yield scope | dict(zip(names, row, strict=True))


def _scope(runs: pd.DataFrame) -> dict[str, object]:
    regimes = [regime for regime in REGIMES if regime in set(runs["regime"])]
    tasks = sorted(set(runs["task"]))
    return {"regimes": ", ".join(regimes), "tasks": ", ".join(tasks), "cells": runs["contest"].nunique()}
