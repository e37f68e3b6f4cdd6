"""The page's long tables, and what their columns mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

# A browser would labour under more. The CSVs have every row.
MAX_ROWS = 5000
CHOICES = ("matrix", "task", "regime", "regimes", "algorithm", "entrant", "rival", "status")
# Each table starts with the name and the figure that a phone must show together.
SHOWN = {
    "leaderboard": """algorithm task regime score return_mean return_low return_high return_std rank
        data_return seeds diverged failed updates dataset_steps env_steps reached threshold_iterations
        value_estimate true_value fqe_estimate data_discounted_return matrix variant dataset""",
    "aggregates": "entrant iqm iqm_low iqm_high comparison regimes cells runs matrix tasks",
    "pairs": """entrant rival probability probability_low probability_high comparison regimes cells matrix
        tasks""",
    "missing": "algorithm task regime status seeds updates matrix variant dataset",
    "runs": """algorithm task regime score seed status final_return value_estimate true_value fqe_estimate
        updates seconds matrix hardware run_id variant reason""",
}
KEPT = {"algorithm", "entrant", "rival", "score", "return_mean", "final_return", "iqm", "probability"}
MEANINGS = {
    "algorithm": "what was trained",
    "task": "the simulator in which the policy is scored",
    "regime": "where the data comes from",
    "score": "the return on a scale from 0 for random play to 100 for the task's expert",
    "return_mean": "the total reward of an episode of the final policy, averaged over episodes and seeds",
    "return_low": "the lower end of that mean's 95% interval",
    "return_high": "its upper end",
    "return_std": "the standard deviation of the seeds' returns",
    "rank": "by the mean return, on one task and dataset. It takes no account of the intervals",
    "data_return": "the mean return of the dataset's episodes",
    "seeds": "the runs that differ only in their random numbers: their count, or the missing ones",
    "diverged": "the runs whose numbers ran away. They count, with the last policy that was sound",
    "failed": "the runs that ended in an error, and have no return",
    "updates": "the gradient steps of each run",
    "dataset_steps": "the steps in the dataset",
    "env_steps": "the steps that an online run collected",
    "reached": "the runs that at some evaluation reached the return at which the task counts as solved",
    "threshold_iterations": "the rounds of collecting and updating that those took to reach it, on average",
    "value_estimate": "the discounted return that the algorithm's own critic expects of its policy",
    "true_value": "the discounted return that the policy really earns from the same stored steps",
    "fqe_estimate": "the policy's discounted return as estimated from the data alone. It is never ranked",
    "data_discounted_return": "the data's discounted return, to set beside that estimate",
    "matrix": "the experiment that the row belongs to",
    "variant": "the settings that differ from the algorithm's defaults",
    "dataset": "the id of the data",
    "entrant": "an algorithm, or one setting of it in a sweep",
    "rival": "the entrant that it is compared with",
    "iqm": "the interquartile mean: the mean of the middle half of the runs' scores",
    "iqm_low": "the lower end of its 95% interval",
    "iqm_high": "its upper end",
    "probability": "that a run of the entrant has a higher return than a run of the rival",
    "probability_low": "the lower end of its 95% interval",
    "probability_high": "its upper end",
    "comparison": "the number of a set of entrants that all ran on the same tasks and data",
    "regimes": "the regimes that the comparison covers",
    "tasks": "the tasks that it covers",
    "cells": "the pairs of a task and a kind of data that it covers",
    "runs": "the entrant's runs in those cells",
    "status": "ok, diverged, failed, skipped or not run",
    "seed": "the number that sets the run's initial weights and other random draws",
    "final_return": "the final policy's mean total reward in an episode, without exploration",
    "seconds": "the run's time on one worker",
    "hardware": "the processor that trained it",
    "run_id": "its id in the CSV files",
    "reason": "why it diverged, failed or was skipped",
}


@dataclass(frozen=True)
class Column:
    name: str
    is_number: bool
    # The values that it can be filtered by.
    choices: list[str]

    @property
    def meaning(self) -> str:
        return MEANINGS[self.name]

    def text(self, value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.3g}" if abs(value) < 10 else f"{value:,.{int(abs(value) < 10_000)}f}"
        return f"{value:,}" if self.is_number and self.name != "seed" else str(value)


@dataclass(frozen=True)
class Listing:
    columns: list[Column]
    # The columns that have one value, which is said once.
    constants: list[tuple[Column, Any]]
    # Each with its values by column, and with the "link" to its curve.
    rows: list[dict[str, Any]]
    total: int


def listing(name: str, whole: pd.DataFrame, links: Mapping[tuple[str, str], str]) -> Listing:
    """Columns without any value are left out."""
    first = whole.head(MAX_ROWS)
    shown = first[SHOWN[name].split()].dropna(axis="columns", how="all")
    rows: list[Any] = shown.astype(object).where(shown.notna(), None).to_dict("records")
    cells = first.reindex(columns=["matrix", "cell_id"]).itertuples(index=False, name=None)
    columns, constants = [], []
    for each in list(shown.columns):
        choices = sorted(set(shown[each])) if each in CHOICES else []
        column = Column(each, pd.api.types.is_numeric_dtype(shown[each]), choices)
        if len(rows) > 1 and each not in KEPT and shown[each].nunique(dropna=False) == 1:
            constants.append((column, rows[0][each]))
        else:
            columns.append(column)
    linked = [row | {"link": links.get(cell)} for row, cell in zip(rows, cells, strict=True)]
    return Listing(columns, constants, linked, len(whole))
