"""The tables of an output folder."""

from pathlib import Path

import pandas as pd

from offpath_bench.matrix.results.csv_files import read_csv, write_csv
from offpath_bench.matrix.results.leaderboard import leaderboard
from offpath_bench.matrix.results.tables import RUN_COLUMNS, SCORED, Results
from offpath_bench.support.errors import UserError


def write_plan(plan: pd.DataFrame, out: Path) -> None:
    write_csv(plan, out / "plan.csv")


def write_results(results: Results, out: Path) -> pd.DataFrame:
    """Returns the leaderboard."""
    board = leaderboard(results.runs)
    write_plan(results.plan, out)
    write_csv(results.curves, out / "curves.csv")
    write_csv(results.runs, out / "runs.csv")
    write_csv(board, out / "leaderboard.csv")
    return board


def require_nothing_lost(results: Results, out: Path) -> None:
    """A merged runs.csv may be the only record of its runs."""
    if not (out / "runs.csv").exists():
        return
    earlier = read_csv(out / "runs.csv", RUN_COLUMNS)
    lost = set(earlier["run_id"][earlier["status"].isin(SCORED)]) - set(results.scored["run_id"])
    if lost:
        raise UserError(
            f"{out / 'runs.csv'} has {len(lost):,} result(s) that the sources lack; "
            f"name {out} as a source too, or choose another --out"
        )
