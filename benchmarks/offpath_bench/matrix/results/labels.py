"""One set of labels for each cell, whatever was edited by hand. Its id says which rows belong to it."""

import pandas as pd

from offpath_bench.matrix.results.tables import CELL, Results, among
from offpath_bench.support import console

# A cell may be in several matrices. Its other labels follow from its id.
LABELS = [name for name in CELL if name not in ("matrix", "cell_id")]


def with_planned_matrices(results: Results) -> Results:
    """Of a runs.csv and the plan beside it.

    A name that the plan lacks is an edit if each of its rows fills a gap that the plan has under another.
    """
    runs, plan = results.runs, results.plan
    gaps = plan[~among(plan, runs)]
    planned = runs["run_id"].map(gaps.drop_duplicates("run_id").set_index("run_id")["matrix"])
    is_edited = ~runs["matrix"].isin(plan["matrix"]) & planned.notna().groupby(runs["matrix"]).transform(
        "all"
    )
    if not is_edited.any():
        return results
    name, right = runs["matrix"][is_edited].iloc[0], planned[is_edited].iloc[0]
    console.warn(f"rows of the matrix {name!r} are {right!r} in plan.csv, and count as that")
    return Results(runs.assign(matrix=runs["matrix"].mask(is_edited, planned)), results.curves, plan)


def with_shared_labels(runs: pd.DataFrame, plan: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of the labels that a cell's runs have, the one that most rows of both tables give it."""
    rows = pd.concat([runs[CELL].assign(is_run=True), plan[CELL].assign(is_run=False)], ignore_index=True)
    for name in LABELS:
        votes = rows.groupby(["cell_id", name], dropna=False, as_index=False).agg(
            is_run=("is_run", "any"), in_cell=("is_run", "size")
        )
        # Where a cell is divided evenly, the label that other cells have too is the unedited one.
        votes["in_all"] = votes.groupby(name, dropna=False)["in_cell"].transform("sum")
        votes = votes[votes.duplicated("cell_id", keep=False)]
        if votes.empty:
            continue
        votes = votes.sort_values(
            ["is_run", "in_cell", "in_all", name], ascending=[False, False, False, True]
        )
        chosen = votes.drop_duplicates("cell_id").set_index("cell_id")[name]
        first, second = votes[name][votes["cell_id"] == chosen.index[0]].iloc[:2]
        console.warn(
            f"the rows of {len(chosen):,} cell(s) differ in their {name!r}: "
            f"cell {chosen.index[0]} has {second!r} and {first!r}, and is shown with the latter"
        )
        runs, plan = (_relabelled(each, name, chosen) for each in (runs, plan))
    return runs, plan


def _relabelled(rows: pd.DataFrame, name: str, by_cell: pd.Series) -> pd.DataFrame:
    labels = by_cell.reindex(rows["cell_id"]).set_axis(rows.index)
    return rows.assign(**{name: rows[name].mask(rows["cell_id"].isin(by_cell.index), labels)})
