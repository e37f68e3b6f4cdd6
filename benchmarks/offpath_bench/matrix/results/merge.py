"""The results in several folders and files as one."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from offpath_bench.matrix.results.collect import collect, labels
from offpath_bench.matrix.results.csv_files import read_csv
from offpath_bench.matrix.results.tables import (
    CURVE_COLUMNS,
    PLAN_COLUMNS,
    RUN_COLUMNS,
    SCORED,
    STATUSES,
    Columns,
    Results,
    in_order,
    table,
)
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support.errors import UserError

# Two copies of a run agree in these. Their times may differ.
OUTCOME = ["status", "final_return", "fqe_estimate"]


def merge(sources: list[Path], preferred: Path | None = None) -> Results:
    """A run counts once in its matrix. The order of the sources plays no part.

    A result in the `preferred` source takes the place of any other for that run.
    """
    parts = list(_read(preferred)) if preferred else []
    settled = {run_id for _, part in parts for run_id in part.scored["run_id"]}
    parts += [(origin, _without(part, settled)) for source in sources for origin, part in _read(source)]
    runs = pd.concat([part.runs.assign(source=str(origin)) for origin, part in parts])
    _refuse_clashes(runs[runs["status"].isin(SCORED)])
    runs = runs[list(RUN_COLUMNS)].sort_values(list(RUN_COLUMNS))
    runs = runs.sort_values("status", key=lambda status: status.map(STATUSES.index), kind="stable")
    curves = pd.concat([part.curves for _, part in parts]).sort_values(list(CURVE_COLUMNS))
    curves = curves[curves["run_id"].isin(runs["run_id"])]
    plan = pd.concat([part.plan for _, part in parts])
    return Results(
        in_order(runs.drop_duplicates(["matrix", "run_id"])),
        curves.drop_duplicates(["run_id", "updates"], ignore_index=True),
        in_order(plan.drop_duplicates(["matrix", "run_id"])),
    )


def _without(results: Results, ids: set[str]) -> Results:
    runs, curves = (each[~each["run_id"].isin(ids)] for each in (results.runs, results.curves))
    return Results(runs, curves, results.plan)


def _refuse_clashes(scored: pd.DataFrame) -> None:
    scored = scored.drop_duplicates(["run_id", *OUTCOME])
    if not (clashes := scored[scored.duplicated("run_id", keep=False)]).empty:
        clash = clashes[clashes["run_id"] == clashes["run_id"].iloc[0]]
        clash = clash.assign(figure=clash["final_return"].fillna(clash["fqe_estimate"]))
        results = [f"{each.figure} ({each.status}) in {each.source}" for each in clash.itertuples()]
        raise UserError(
            f"run {clash['run_id'].iloc[0]} has different results: {', and '.join(results)}. "
            "`offpath report --prefer SOURCE` chooses one"
        )


def _read(source: Path) -> Iterator[tuple[Path, Results]]:
    if not source.is_dir():
        yield source, _tables(source)
    elif (folder := RunFolder(source)).settings_path.exists():
        yield source, collect([(labels(folder.stored_run(failed_too=True)), folder)], table([], PLAN_COLUMNS))
    elif (source / "runs.csv").exists() or (source / "plan.csv").exists():
        if (source / "runs.csv").exists():
            yield source / "runs.csv", _tables(source / "runs.csv")
        yield source / "runs", _planned_folders(source)
    else:
        raise UserError(
            f"{source} is neither a run's folder nor the --out of `offpath run` or `offpath report`"
        )


def _tables(path: Path) -> Results:
    """With the curves and the plan beside it, unless it has been renamed: those may then be another's."""
    runs = read_csv(path, RUN_COLUMNS)
    if path.name != "runs.csv":
        return Results(runs, table([], CURVE_COLUMNS), table([], PLAN_COLUMNS))
    curves = _optional(path.with_name("curves.csv"), CURVE_COLUMNS)
    return Results(runs, curves, _optional(path.with_name("plan.csv"), PLAN_COLUMNS))


def _planned_folders(out: Path) -> Results:
    """A command that was stopped, or is still running, has results that its runs.csv lacks."""
    plan, folders = _optional(out / "plan.csv", PLAN_COLUMNS), RunFolder.all_in(out)
    begun = plan[plan["run_id"].isin(list(folders))]
    return collect([(dict(row), folders[row["run_id"]]) for _, row in begun.iterrows()], plan)


def _optional(path: Path, columns: Columns) -> pd.DataFrame:
    return read_csv(path, columns) if path.exists() else table([], columns)
