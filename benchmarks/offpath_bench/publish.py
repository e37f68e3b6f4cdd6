"""Writing and showing the results. Pandas is imported with this module."""

from pathlib import Path

import pandas as pd

from offpath_bench import display, results
from offpath_bench.plan import Run
from offpath_bench.run_folder import RunFolder


def publish_runs(runs: list[Run], out: Path) -> bool:
    """Returns whether a run has failed."""
    table = results.runs_table(runs, out)
    failed = set(table["run_id"][table["status"] == "failed"])
    display.show_skips(runs)
    for run in runs:
        if run.id in failed:
            display.say(f"failed {run.label}: see {RunFolder.of(run, out).error_path}")
    publish(table, out)
    return bool(failed)


def publish(table: pd.DataFrame, out: Path) -> None:
    board = results.leaderboard(table)
    results.write_csv(table, out / "runs.csv")
    results.write_csv(board, out / "leaderboard.csv")
    display.say("")
    if not board.empty:
        display.show_leaderboard(board)
    display.say(f"Leaderboard: {(out / 'leaderboard.csv').resolve()}")
