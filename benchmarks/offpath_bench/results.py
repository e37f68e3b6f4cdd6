"""From run folders to runs.csv, and from that to leaderboard.csv."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from offpath_bench.experts.catalog import find_references
from offpath_bench.files import replacing
from offpath_bench.plan import Run
from offpath_bench.run_folder import PHASES, Result, RunFolder

FORMAT_VERSION = 1
# A spreadsheet would run text with this start. Text that only looks escaped is escaped too, to be read back.
FORMULA = r"'*[=+\-@\t\r]"

# Algorithms are ranked against each other within these.
CONTEST = ["matrix", "task", "regime", "dataset"]
# Runs that agree in these differ in their seed alone.
CELL = [*CONTEST, "algorithm", "variant", "updates"]
FQE_COLUMNS = ["fqe_estimate", "far_actions", "discounted_return", "data_discounted_return"]
RUN_COLUMNS = {
    **dict.fromkeys(["run_id", *CONTEST, "algorithm", "variant"], "string"),
    "seed": "Int64",
    "status": "string",
    **dict.fromkeys(["final_return", "score", "data_return"], "float64"),
    **dict.fromkeys(["updates", "env_steps"], "Int64"),
    **dict.fromkeys(["threshold_iterations", "threshold_env_steps"], "Int64"),
    **dict.fromkeys(["value_estimate", "true_value", *FQE_COLUMNS, "seconds"], "float64"),
    **{f"seconds_{phase}": "float64" for phase in PHASES},
    "seeds_together": "Int64",
    **dict.fromkeys(["device", "engine", "version", "reason"], "string"),
}
LEADERBOARD_COLUMNS = [
    *CONTEST,
    *["algorithm", "variant", "rank", "seeds", "diverged", "failed"],
    *["return_mean", "return_std", "score", "data_return", "updates"],
    *["reached", "threshold_iterations", "threshold_env_steps", "value_estimate", "true_value"],
    *FQE_COLUMNS,
]


def runs_table(runs: list[Run], out: Path) -> pd.DataFrame:
    """A row for each run that has ended or is skipped."""
    rows = [_row(run, result) for run in runs if (result := _result(run, out))]
    return in_order(pd.DataFrame(rows, columns=list(RUN_COLUMNS)).astype(RUN_COLUMNS).round(3))


def in_order(runs: pd.DataFrame) -> pd.DataFrame:
    """One that needs no matrix, so that merged shards give the table of a single command."""
    return runs.sort_values([*CELL, "seed", "run_id"], ignore_index=True)


def leaderboard(runs: pd.DataFrame) -> pd.DataFrame:
    """One row a cell, skipped ones apart. Diverged runs count in the means; failed ones have no return."""
    tried = runs[runs["status"] != "skipped"]
    tried = tried.assign(diverged=tried["status"] == "diverged", failed=tried["status"] == "failed")
    tried = tried.assign(finished=~tried["failed"])
    cells = tried.groupby(CELL, dropna=False, as_index=False).agg(
        seeds=("finished", "sum"),
        diverged=("diverged", "sum"),
        failed=("failed", "sum"),
        return_mean=("final_return", "mean"),
        return_std=("final_return", "std"),
        score=("score", "mean"),
        data_return=("data_return", "first"),
        reached=("threshold_iterations", "count"),
        threshold_iterations=("threshold_iterations", "mean"),
        threshold_env_steps=("threshold_env_steps", "mean"),
        value_estimate=("value_estimate", "mean"),
        true_value=("true_value", "mean"),
        **{name: (name, "mean") for name in FQE_COLUMNS},
    )
    cells = cells.round(3)
    ranks = cells.groupby(CONTEST, dropna=False)["return_mean"].rank(ascending=False, method="min")
    cells = cells.assign(rank=ranks.astype("Int64")).sort_values([*CONTEST, "rank"], kind="stable")
    return cells[LEADERBOARD_COLUMNS].reset_index(drop=True)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table = _with_text_replaced(table, f"^({FORMULA})", r"'\1").assign(format_version=FORMAT_VERSION)
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False, lineterminator="\n")


def unescaped(table: pd.DataFrame) -> pd.DataFrame:
    """The text as it was before `write_csv`."""
    return _with_text_replaced(table, f"^'({FORMULA})", r"\1")


def _with_text_replaced(table: pd.DataFrame, old: str, new: str) -> pd.DataFrame:
    names: list[str] = list(table.select_dtypes("string").columns)
    return table.assign(**{name: table[name].str.replace(old, new, regex=True) for name in names})


def _result(run: Run, out: Path) -> Result | None:
    if run.skip_reason:
        return Result(status="skipped", reason=run.skip_reason)
    return RunFolder.of(run, out).result()


def _row(run: Run, result: Result) -> dict[str, Any]:
    cell, score = run.cell, None
    if result.final_return is not None:
        references = find_references(run.task)
        if references and references.expert > references.random:
            score = 100 * (result.final_return - references.random) / (references.expert - references.random)
    return {
        **asdict(result),
        **{f"seconds_{phase}": seconds for phase, seconds in (result.seconds_by_phase or {}).items()},
        "run_id": run.id,
        "matrix": run.matrix,
        "task": cell.task,
        "regime": cell.regime,
        "dataset": cell.dataset and cell.dataset.name,
        "algorithm": cell.algorithm,
        "variant": run.variant,
        "seed": run.seed,
        "score": score,
        "updates": cell.updates,
        "reason": result.reason and " ".join(result.reason.split()),
    }
