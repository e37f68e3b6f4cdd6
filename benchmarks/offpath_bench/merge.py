"""The runs of several `runs.csv` files as one table."""

from pathlib import Path

import pandas as pd

from offpath_bench.errors import UserError
from offpath_bench.files import require_format
from offpath_bench.results import CELL, FORMAT_VERSION, RUN_COLUMNS, in_order, unescaped
from offpath_bench.tasks import NO_TASK

SCORED = ["ok", "diverged"]
STATUSES = [*SCORED, "failed", "skipped"]
REQUIRED = ["run_id", *(name for name in CELL if name != "dataset"), "seed", "status", "format_version"]


def merge_runs(sources: list[Path]) -> pd.DataFrame:
    """A run counts once in its matrix. A result takes the place of a failure or a skip."""
    runs = pd.concat([_read(each / "runs.csv" if each.is_dir() else each) for each in sources])
    scored = runs[runs["status"].isin(SCORED)].drop_duplicates(
        ["run_id", "status", "final_return", "fqe_estimate"]
    )
    if not (clashes := scored[scored.duplicated("run_id", keep=False)]).empty:
        clash = clashes[clashes["run_id"] == clashes["run_id"].iloc[0]]
        clash = clash.assign(figure=clash["final_return"].fillna(clash["fqe_estimate"]))
        results = [f"{each.figure} ({each.status}) in {each.source}" for each in clash.itertuples()]
        raise UserError(f"run {clash['run_id'].iloc[0]} has different results: {', and '.join(results)}")
    best_first = runs.sort_values("status", key=lambda status: status.map(STATUSES.index), kind="stable")
    return in_order(best_first.drop_duplicates(["matrix", "run_id"])[list(RUN_COLUMNS)])


def _read(path: Path) -> pd.DataFrame:
    refusal = f"{path} is not a runs.csv as `offpath run` writes it"
    try:
        # Only an empty cell is missing: a matrix may be called "NA".
        runs = pd.read_csv(path, dtype=RUN_COLUMNS, keep_default_na=False, na_values="", index_col=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"{refusal}: {error}") from error
    runs = runs.dropna(how="all")
    for version in runs["format_version"].dropna().unique() if "format_version" in runs else ():
        require_format(path, version, FORMAT_VERSION)
    if missing := [name for name in (*RUN_COLUMNS, "format_version") if name not in runs]:
        raise UserError(f"{refusal}: its first line, split at commas, has no column {missing[0]!r}")
    scored = runs["status"].isin(SCORED) & ~runs["task"].isin([NO_TASK])
    faults = (
        runs[REQUIRED]
        .isna()
        .assign(
            # A spreadsheet turns an id such as 12e345678901 into a number.
            run_id=~runs["run_id"].str.fullmatch("[0-9a-f]{12}", na=False),
            status=~runs["status"].isin(STATUSES),
            final_return=(runs["final_return"].abs() < float("inf")) != scored,
        )
    )
    if faults.any(axis=None):
        faulty = faults[faults.any(axis=1)]
        raise UserError(f"{refusal}: row {faulty.index[0] + 1} has no valid {faulty.iloc[0].idxmax()!r}")
    return unescaped(runs).assign(source=str(path))
