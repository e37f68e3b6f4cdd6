"""Telling a copy of a result, which a spreadsheet may have rounded, from another result of that run."""

import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pandas as pd

from offpath_bench.matrix.results.tables import RUN_COLUMNS, SLACK

# Two copies of a run agree in these. Their times may differ.
OUTCOME = ["status", "final_return", "fqe_estimate"]
FIGURES = [name for name, kind in RUN_COLUMNS.items() if kind == "float64"]


def most_exact_first(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Among the rows that agree in `keys`. The order that they came in plays no part."""
    if not rows.duplicated(keys).any():
        return rows
    rows = rows.drop_duplicates(ignore_index=True)
    rivals = rows[is_rival := rows.duplicated(keys, keep=False)]
    figures = rivals[[name for name, kind in rivals.dtypes.items() if kind == "float64" and name != SLACK]]
    commits = rivals["commit"].fillna("") if "commit" in rivals else [""] * len(rivals)
    ranks = [
        (-sum(map(_count_digits, own)) - len(re.findall("[0-9a-f]", commit)), own, repr(rest))
        for own, commit, rest in zip(
            np.nan_to_num(figures.to_numpy()).tolist(), commits, rivals.to_numpy(object).tolist(), strict=True
        )
    ]
    return rows.take(
        [*rows.index[~is_rival], *rivals.index[sorted(range(len(ranks)), key=ranks.__getitem__)]]
    )


def clashes(scored: pd.DataFrame) -> Iterator[tuple[pd.Series, pd.Series]]:
    """Pairs of different results under one id."""
    ids = scored[["run_id", *OUTCOME]].drop_duplicates()["run_id"]
    if not len(disputed := ids[ids.duplicated()]):
        return
    scored = most_exact_first(scored[scored["run_id"].isin(disputed)], ["run_id"])
    exact: dict[str, pd.Series] = {}
    for _, row in scored.drop_duplicates(["run_id", *OUTCOME]).iterrows():
        first = exact.setdefault(row["run_id"], row)
        if first is not row and not _is_rounded(row, first):
            yield first, row


def _is_rounded(copy: pd.Series, exact: pd.Series) -> bool:
    """Every figure must fit, the times too: a run that was made again may end close by."""
    outcome = "final_return" if pd.notna(exact["final_return"]) else "fqe_estimate"
    if copy["status"] != exact["status"] or pd.isna(copy[SLACK]):
        return False
    slacks = {name: _slack(copy[name]) for name in FIGURES} | {outcome: copy[SLACK]}
    return all(
        copy[name] == exact[name]
        or (pd.isna(copy[name]) and pd.isna(exact[name]))
        or abs(copy[name] - exact[name]) <= slack * (1 + 1e-6)
        for name, slack in slacks.items()
    )


def _count_digits(figure: float) -> int:
    return len(repr(figure).partition("e")[0].replace(".", "").strip("-0"))


def _slack(figure: float) -> float:
    """The most that rounding to its last digit can have moved it."""
    exponent = Decimal(repr(float(figure))).normalize().as_tuple().exponent
    return 10.0**exponent / 2 if isinstance(exponent, int) else 0
