"""The tables that commands store and merge."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from offpath_bench.runs.folder import PHASES

# Significant ones, since a user's rewards may be of any size.
DIGITS = 7
SCORED = ["ok", "diverged"]
# Best first: a result takes the place of a failure or a skip.
STATUSES = [*SCORED, "failed", "skipped"]

# Algorithms are ranked against each other within these.
CONTEST = ["matrix", "task", "regime", "dataset"]
# Runs that agree in these differ in their seed alone. The id also tells one revision from another.
CELL = [*CONTEST, "algorithm", "variant", "updates", "cell_id"]
FQE_COLUMNS = ["fqe_estimate", "far_actions", "discounted_return", "data_discounted_return"]

# The first release's tables lack these.
LATER_COLUMNS = ["precision", "commit"]
# Of rows that were read from a file: the most that rounding there can have moved the return or estimate.
SLACK = "slack"

Columns = dict[str, str]
PLAN_COLUMNS: Columns = {
    **dict.fromkeys(["run_id", "cell_id", *CONTEST, "algorithm", "variant"], "string"),
    **dict.fromkeys(["seed", "updates"], "Int64"),
}
RUN_COLUMNS: Columns = {
    **PLAN_COLUMNS,
    "status": "string",
    **dict.fromkeys(["final_return", "score", "data_return", "data_score"], "float64"),
    **dict.fromkeys(["dataset_steps", "env_steps", "threshold_iterations", "threshold_env_steps"], "Int64"),
    **dict.fromkeys(["value_estimate", "true_value", *FQE_COLUMNS, "seconds"], "float64"),
    **{f"seconds_{phase}": "float64" for phase in PHASES},
    "seeds_together": "Int64",
    **dict.fromkeys(
        ["device", "hardware", "engine", "version", "data_sha256", "reason", *LATER_COLUMNS], "string"
    ),
}
CURVE_COLUMNS: Columns = {
    "run_id": "string",
    **dict.fromkeys(["updates", "iterations", "env_steps"], "Int64"),
    **dict.fromkeys(["return_mean", "score", "train_return", "behaviour_return"], "float64"),
    **dict.fromkeys(["value_estimate", "true_value"], "float64"),
}


def table(rows: list[dict[str, Any]], columns: Columns) -> pd.DataFrame:
    return from_columns({name: [row.get(name) for row in rows] for name in columns}, columns)


def from_columns(cells: Mapping[str, Any], columns: Columns) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: _rounded(np.array(cells[name], float)) if kind == "float64" else pd.array(cells[name], kind)
            for name, kind in columns.items()
        }
    )


def rounded(rows: pd.DataFrame) -> pd.DataFrame:
    names = [str(name) for name, kind in rows.dtypes.items() if pd.api.types.is_float_dtype(kind)]
    return rows.assign(**{name: _rounded(rows[name].to_numpy(float, na_value=np.nan)) for name in names})


def _rounded(figures: np.ndarray) -> np.ndarray:
    return np.array([float(f"{each:.{DIGITS}g}") for each in figures.tolist()])


def in_order(runs: pd.DataFrame) -> pd.DataFrame:
    """One that needs no matrix, so that merged shards give the table of a single command."""
    return runs.sort_values([*CELL, "seed", "run_id"], ignore_index=True)


def among(rows: pd.DataFrame, others: pd.DataFrame, keys: Sequence[str] = ("matrix", "run_id")) -> pd.Series:
    """Whether one of the `others` agrees with each row in the keys. Empty cells agree."""
    known = set(_tuples(others, keys))
    return pd.Series([each in known for each in _tuples(rows, keys)], rows.index, bool)


def _tuples(rows: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    return zip(*(rows[name].to_numpy(object, na_value="") for name in keys), strict=True)


@dataclass(frozen=True)
class Results:
    # A row for each run that has ended or is skipped.
    runs: pd.DataFrame
    # A row for each evaluation of those.
    curves: pd.DataFrame
    # A row for each run that the matrices ask for, where they are known.
    plan: pd.DataFrame
    # What was assumed or mended in reading them.
    notes: tuple[str, ...] = ()

    @cached_property
    def scored(self) -> pd.DataFrame:
        return self.runs[self.runs["status"].isin(SCORED)]

    @cached_property
    def figures(self) -> pd.DataFrame:
        """Each finished run's, by its id alone and without a matrix's labels."""
        return self.scored.drop_duplicates("run_id").drop(columns=list(PLAN_COLUMNS)[1:])

    def superseded(self, alike: Sequence[str] = ("matrix", "task", "regime", "algorithm")) -> pd.Series:
        """The runs of cells that the plan has given up for others which are `alike`."""
        return among(self.runs, self.plan, alike) & ~among(self.runs, self.plan, ["matrix", "cell_id"])

    @cached_property
    def wanted(self) -> pd.DataFrame:
        """The runs that were planned or tried, but for those that an edit of the matrix has replaced."""
        tried = self.runs.loc[(self.runs["status"] != "skipped") & ~self.superseded(), list(PLAN_COLUMNS)]
        return in_order(pd.concat([tried, self.plan]).drop_duplicates(["matrix", "run_id"]))
