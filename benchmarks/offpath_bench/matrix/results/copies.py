"""Telling a copy of a result, which a spreadsheet may have rounded, from another result of that run."""

from collections.abc import Iterator
from decimal import Decimal

import pandas as pd

from offpath_bench.matrix.results.tables import RUN_COLUMNS, SLACK

# Two copies of a run agree in these. Their times may differ.
OUTCOME = ["status", "final_return", "fqe_estimate"]
FIGURES = [name for name, kind in RUN_COLUMNS.items() if kind == "float64"]


def most_exact_first(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Among the rows that agree in `keys`. The order that they came in plays no part."""
    names = [name for name in list(rows.columns) if name != "source"]
    rows = rows.drop_duplicates(names).reset_index(drop=True)
    rivals = rows[rows.duplicated(keys, keep=False)]
    figures = rivals.drop(columns=SLACK, errors="ignore").select_dtypes("float64")
    digits = figures.map(_count_digits, na_action="ignore").sum(axis="columns")
    if "commit" in rivals:
        digits += rivals["commit"].str.count("[0-9a-f]").fillna(0).astype(int)
    ranked = rows.assign(lacking=-digits.reindex(rows.index, fill_value=0))
    return ranked.sort_values(["lacking", *names]).drop(columns="lacking")


def clashes(scored: pd.DataFrame) -> Iterator[tuple[pd.Series, pd.Series]]:
    """Pairs of different results under one id."""
    scored = most_exact_first(scored, ["run_id"]).drop_duplicates(["run_id", *OUTCOME])
    exact: dict[str, pd.Series] = {}
    for _, row in scored[scored.duplicated("run_id", keep=False)].iterrows():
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
    return len(Decimal(repr(figure)).normalize().as_tuple().digits) if figure else 0


def _slack(figure: float) -> float:
    """The most that rounding to its last digit can have moved it."""
    exponent = Decimal(repr(float(figure))).normalize().as_tuple().exponent
    return 10.0**exponent / 2 if isinstance(exponent, int) else 0
