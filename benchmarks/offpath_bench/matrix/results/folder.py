"""Writing the tables of an output folder, without the loss of a finished row or of a user's file."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from offpath_bench.matrix.results.copies import OUTCOME, clashes
from offpath_bench.matrix.results.csv_files import addition, is_table, write_csv
from offpath_bench.matrix.results.leaderboard import LEADERBOARD_COLUMNS, leaderboard
from offpath_bench.matrix.results.merge import results_in, stored_tables
from offpath_bench.matrix.results.tables import (
    CELL,
    CURVE_COLUMNS,
    PLAN_COLUMNS,
    RUN_COLUMNS,
    Results,
    among,
)
from offpath_bench.support.errors import UserError
from offpath_bench.support.ownership import has_content, require_replaceable, set_aside

TABLES: dict[str, Collection[str]] = {
    "plan": PLAN_COLUMNS,
    "curves": CURVE_COLUMNS,
    "runs": RUN_COLUMNS,
    "leaderboard": LEADERBOARD_COLUMNS,
}


def require_own_tables(out: Path, tables: Mapping[str, Collection[str]] = TABLES) -> None:
    for name, columns in tables.items():
        require_replaceable(out / f"{name}.csv", partial(is_table, columns=columns))


def write_plan(plan: pd.DataFrame, out: Path) -> None:
    _write({"plan": plan}, out)


def write_results(results: Results, out: Path, **further: pd.DataFrame) -> pd.DataFrame:
    """Returns the leaderboard. The `further` tables are written with the rest, or none is."""
    # Nothing but its id would tell such a row from its successor's.
    board = leaderboard(results.runs[~results.superseded([name for name in CELL if name != "cell_id"])])
    tables = {"plan": results.plan, "curves": results.curves, "runs": results.runs, "leaderboard": board}
    _write(tables | further, out, results)
    return board


def require_nothing_lost(results: Results, out: Path, is_settled: bool = False) -> None:
    """A merged runs.csv may be the only record of its runs. `--prefer` settles which of two results stays."""
    earlier = pd.concat([part.scored for _, part in results_in(out)])
    advice = f"name {out} as a source too, or choose another --out"
    if lost := set(earlier["run_id"]) - set(results.scored["run_id"]):
        raise UserError(f"{out} has {len(lost):,} result(s) that the sources lack; {advice}")
    ours = results.scored[results.scored["run_id"].isin(earlier["run_id"])]
    if not is_settled and (clash := next(clashes(pd.concat([earlier, ours])), None)):
        raise UserError(f"{out} has another result of run {clash[0]['run_id']} than the sources; {advice}")


def with_earlier_curves(results: Results, out: Path) -> Results:
    """And plans. Sources that are rows alone take neither from a folder that has the same results."""
    earlier = stored_tables(out)
    same = earlier.scored["run_id"][among(earlier.scored, results.scored, ["run_id", *OUTCOME])]
    curves = earlier.curves[earlier.curves["run_id"].isin(set(same) - set(results.curves["run_id"]))]
    plan = earlier.plan[
        earlier.plan["matrix"].isin(set(results.runs["matrix"]) - set(results.plan["matrix"]))
    ]
    curves = pd.concat([results.curves, curves]).sort_values(["run_id", "updates"], ignore_index=True)
    plan = pd.concat([results.plan, plan]).sort_values("matrix", kind="stable", ignore_index=True)
    return replace(results, curves=curves, plan=plan)


def _write(tables: dict[str, pd.DataFrame], out: Path, results: Results | None = None) -> None:
    """The one way by which these tables reach the disk."""
    require_own_tables(out, {name: list(table.columns) for name, table in tables.items()})
    paths = {name: out / f"{name}.csv" for name in tables}
    losses = _lost_rows(results, out) if results and any(map(has_content, paths.values())) else []
    for name, path in paths.items():
        if has_content(path) and (added := addition(path, list(tables[name].columns))):
            losses.append(f"{added}, which was added to {path}, is left out")
    if losses:
        set_aside(list(paths.values()), "; ".join(losses))
    for name, path in paths.items():
        write_csv(tables[name], path)


def _lost_rows(results: Results, out: Path) -> list[str]:
    if has_content(out / "leaderboard.csv") and not has_content(out / "runs.csv"):
        return [f"{out / 'leaderboard.csv'} has no runs.csv beside it, so its rows are replaced"]
    earlier = stored_tables(out)
    if rows := (~among(earlier.scored, results.scored, [*PLAN_COLUMNS, *OUTCOME, "reason"])).sum():
        return [f"{rows:,} finished row(s) of {out / 'runs.csv'} are replaced"]
    curves = set(earlier.curves["run_id"]) - set(results.curves["run_id"])
    if has_content(out / "runs.csv"):
        # Whoever deletes a run's row is done with its curve.
        curves &= set(earlier.runs["run_id"])
    if curves:
        return [f"{len(curves):,} curve(s) of {out / 'curves.csv'} are left out"]
    return []
