"""Tables to and from CSV files that are safe in a spreadsheet."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from offpath_bench.matrix.results.tables import (
    CELL,
    CURVE_COLUMNS,
    LATER_COLUMNS,
    PLAN_COLUMNS,
    RUN_COLUMNS,
    SCORED,
    STATUSES,
    Columns,
    Results,
    rounded,
    table,
)
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import replacing, require_format
from offpath_bench.tasks.catalog import NO_TASK

FORMAT_VERSION = 1
# A spreadsheet would run text with this start. Text that only looks escaped is escaped too, to be read back.
FORMULA = r"'*[=+\-@\t\r]"
# No row lacks these, in the tables that have them.
REQUIRED = [*(name for name in CELL if name != "dataset"), "seed", "iterations", "format_version"]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table = _with_text_replaced(table, f"^({FORMULA})", r"'\1").assign(format_version=FORMAT_VERSION)
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False, lineterminator="\n")


def is_table(path: Path, columns: Collection[str]) -> bool:
    return len(set(_names(path)) & set(columns)) > len(columns) / 2 and "format_version" in _names(path)


def added_columns(path: Path, columns: Collection[str]) -> list[str]:
    return [name for name in _names(path) if name not in (*columns, "format_version")]


def _names(path: Path) -> list[str]:
    return path.read_text("utf-8-sig", "replace").partition("\n")[0].split(",")


def read_tables(runs: Path | None, curves: Path | None = None, plan: Path | None = None) -> Results:
    pairs = (runs, RUN_COLUMNS), (curves, CURVE_COLUMNS), (plan, PLAN_COLUMNS)
    return Results(*(read_csv(path, columns) if path else table([], columns) for path, columns in pairs))


def read_csv(path: Path, columns: Columns) -> pd.DataFrame:
    """A table of runs, curves or plans, as it was before `write_csv`."""
    refusal = f"{path} is not as `offpath run` writes it"
    try:
        # Only an empty cell is missing: a matrix may be called "NA".
        rows = pd.read_csv(path, dtype=columns, keep_default_na=False, na_values="", index_col=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"{refusal}: {error}") from error
    rows = rows.dropna(how="all")
    for version in rows["format_version"].dropna().unique() if "format_version" in rows else ():
        require_format(path, version, FORMAT_VERSION)
    rows = rows.assign(**{name: pd.Series(dtype="string") for name in LATER_COLUMNS if name not in rows})
    if missing := [name for name in (*columns, "format_version") if name not in rows]:
        raise UserError(f"{refusal}: its first line, split at commas, has no column {missing[0]!r}")
    rows = rows[[*columns, "format_version"]]
    faults = rows.filter(REQUIRED).isna()
    for name in rows.filter(["run_id", "cell_id"]):
        # A spreadsheet turns an id such as 12e345678901 into a number.
        faults[name] = ~rows[name].str.fullmatch("[0-9a-f]{12}", na=False)
    if columns is RUN_COLUMNS:
        has_return = rows["status"].isin(SCORED) & ~rows["task"].isin([NO_TASK])
        faults["status"] = ~rows["status"].isin(STATUSES)
        faults["final_return"] = (rows["final_return"].abs() < float("inf")) != has_return
    if faults.any(axis=None):
        faulty = faults[faults.any(axis=1)]
        raise UserError(f"{refusal}: row {faulty.index[0] + 1} has no valid {faulty.iloc[0].idxmax()!r}")
    return _with_text_replaced(rounded(rows[list(columns)]), f"^'({FORMULA})", r"\1")


def _with_text_replaced(table: pd.DataFrame, old: str, new: str) -> pd.DataFrame:
    names: list[str] = list(table.select_dtypes("string").columns)
    return table.assign(**{name: table[name].str.replace(old, new, regex=True) for name in names})
