"""What the commands print of matrices and their results."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym

from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.api.matrices import Part, Start, notify_of_data, skips
from offpath_bench.matrix.costs import Speeds, dataset_seconds, run_seconds
from offpath_bench.matrix.file import bundled_matrices
from offpath_bench.matrix.slurm import Submission
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.regimes.experts.catalog import find_expert
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.run import Run
from offpath_bench.support.console import say, show_table
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS, References

if TYPE_CHECKING:
    import pandas as pd


MAX_VARIANTS_SHOWN = 10
# Of a longer leaderboard, only each algorithm's best settings are printed.
MAX_CELLS_SHOWN, BEST_SHOWN = 500, 3


def show_catalog() -> None:
    show_table(
        ["algorithm", "tasks", "what it is"],
        [(name, ", ".join(each.paper), each.summary) for name, each in ALGORITHMS.items()]
        + [("package.module:builder", "any", "your own")],
    )
    tasks = [(name, "the PCL paper's", _scale(task.references)) for name, task in PCL_PAPER_TASKS.items()]
    tasks += [
        (name, "Gymnasium's, with an expert", _scale(expert.references()))
        for name in gym.registry
        if (expert := find_expert(name))
    ]
    tasks += [("any Gymnasium id", "with vector or discrete observations, such as CartPole-v1", "")]
    show_table(["task", "what it is", "returns that score 0 and 100"], tasks)
    show_table(["regime", "what it is"], [(name, each.summary) for name, each in REGIMES.items()])
    show_table(["bundled matrix", "file"], bundled_matrices().items())


def show_start(part: Part, start: Start) -> None:
    possible = [run for run in part.chosen if not run.skip_reason]
    finished = sum(map(start.setup.is_finished, possible))
    say(
        f"{part.matrix}: {len(possible) - finished} to train on {', '.join(start.setup.devices)}, "
        f"{finished} finished already, {len(part.chosen) - len(possible)} skipped"
    )
    ids = {run.id for run in part.planned}
    if count := len(start.rows_alone & ids):
        say(f"{count:,} finished run(s) have no folder; to train one again, delete its row from runs.csv")
    if count := len(set(start.earlier.scored["run_id"]) - ids):
        say(f"The tables keep {count:,} earlier result(s) of runs that this matrix does not have")
    if count := sum(len(group.unrecorded) for group in start.missing):
        say(f"{count} other run(s) share a population with these, and train along without being recorded")


def show_submission(submission: Submission) -> None:
    if submission.runs or submission.queued_already:
        say(
            f"Submitted {submission.runs} runs and {submission.datasets} datasets; "
            f"{submission.queued_already} runs were queued already. "
            "The same command brings the leaderboard up to date."
        )


def show_plan(runs: list[Run], speeds: Speeds | None) -> None:
    notify_of_data(runs)
    trained = [run for run in runs if not run.skip_reason]
    rows = []
    for names, same in groupby(trained, key=_plan_row):
        seeds, variants = (
            dict.fromkeys(column) for column in zip(*((run.seed, run.variant) for run in same), strict=True)
        )
        shown = variants if len(variants) <= MAX_VARIANTS_SHOWN else [f"{len(variants):,} variants"]
        rows += [(*names[:3], ", ".join(map(str, seeds)), f"{names[3]:,}", variant) for variant in shown]
    if rows:
        show_table(["task", "regime", "algorithm", "seeds", "updates", "variant"], rows, numbers=["updates"])
    show_skips(runs)
    datasets = {run.cell.dataset for run in trained if run.cell.dataset}
    updates = sum(run.cell.updates for run in trained)
    say(
        f"runs: {len(trained)}, skipped: {len(runs) - len(trained)}, "
        f"datasets: {len(datasets)}, updates: {updates:,}"
    )
    if speeds is None:
        say("For an estimate of the hours, run `offpath speed` first.")
        return
    seconds = sum(run_seconds(run, speeds) for run in trained)
    seconds += sum(
        dataset_seconds(recipe, speeds) for recipe in datasets if isinstance(recipe, DatasetRecipe)
    )
    say(f"roughly {seconds / 3600:,.2f} hours of one worker on {speeds.device}")


def show_skips(runs: list[Run]) -> None:
    for skip in skips(runs):
        say(skip)


def show_failures(runs: list[Run], out: Path) -> None:
    for run in runs:
        say(f"failed {run.label}: see {RunFolder.of(run, out).error_path}")


def show_leaderboard(board: "pd.DataFrame", out: Path) -> None:
    say("")
    if len(board) > MAX_CELLS_SHOWN:
        rivals = board.groupby(["matrix", "task", "regime", "dataset", "algorithm"], dropna=False)
        _show_cells(best := rivals.head(BEST_SHOWN))
        say(f"These are {len(best):,} of {len(board):,} rows: each algorithm's {BEST_SHOWN} best settings.")
    elif not board.empty:
        _show_cells(board)
    say(f"Leaderboard: {(out / 'leaderboard.csv').resolve()}")


def _show_cells(board: "pd.DataFrame") -> None:
    """The columns that tell the rows apart, and the results."""
    names = ["task", "regime", "algorithm"]
    for column in ("matrix", "dataset", "updates", "variant"):
        if board.groupby(names)[column].nunique().max() > 1:
            names.append(column)
    # As after an edit to an algorithm's code.
    if board.duplicated(names).any():
        names.append("cell_id")
    counts = ["rank", "seeds", *(column for column in ("diverged", "failed") if board[column].any())]
    figures = {"return_mean": "return", "return_std": "std", "score": "score", "data_return": "data"}
    if board["fqe_estimate"].notna().any():
        figures |= {"fqe_estimate": "FQE estimate", "data_discounted_return": "data, discounted"}
    text = board[names + counts].astype("string").fillna("")
    for column, title in figures.items():
        text[title] = board[column].map("{:,.1f}".format).where(board[column].notna(), "")
    show_table(list(text.columns), text.itertuples(index=False), numbers=[*counts, *figures.values()])


def _scale(references: References | None) -> str:
    return f"{references.random:.5g} and {references.expert:.5g}: {references.source}" if references else ""


def _plan_row(run: Run) -> tuple[str, str, str, int, object]:
    return run.cell.task, run.cell.regime, run.cell.algorithm, run.cell.updates, run.cell.dataset
