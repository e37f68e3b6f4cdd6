"""One set of labels for each cell, whatever was edited by hand. Its id says which rows belong to it."""

from dataclasses import replace
from unicodedata import normalize

import pandas as pd

from offpath_bench.matrix.results.tables import CELL, Results, among

# A cell may be in several matrices, which may call its logs by different names.
KEY = ["matrix", "cell_id"]
LABELS = [name for name in CELL if name not in KEY]


def with_planned_matrices(results: Results) -> Results:
    """Of a runs.csv and the plan beside it.

    A name that the plan lacks is an edit if each of its rows fills a gap that the plan has under another.
    """
    runs, plan = results.runs, results.plan
    if not (is_unplanned := ~among(runs, plan, ["matrix"])).any():
        return results
    gaps = plan[~among(plan, runs)].drop_duplicates("run_id").set_index("run_id")
    planned = gaps["matrix"].reindex(runs["run_id"]).set_axis(runs.index)
    is_edited = is_unplanned & planned.notna().groupby(runs["matrix"]).transform("all")
    pairs = dict(zip(runs["matrix"][is_edited], planned[is_edited], strict=True))
    notes = [
        f"rows of the matrix {name!r} count as {right!r}, as in plan.csv" for name, right in pairs.items()
    ]
    runs = runs.assign(matrix=runs["matrix"].mask(is_edited, planned))
    runs, doubts = _with_one_spelling(runs, runs["cell_id"][is_unplanned & ~is_edited])
    return replace(results, runs=runs, notes=(*results.notes, *notes, *doubts))


def _with_one_spelling(runs: pd.DataFrame, cell_ids: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """Without a plan, a cell whose seeds are divided between two names may be an edit or two matrices."""
    rows = runs.loc[runs["cell_id"].isin(cell_ids), ["cell_id", "matrix", "seed"]]
    repeating = rows["cell_id"][rows.duplicated(["cell_id", "seed"])]
    rows = rows[~rows["cell_id"].isin(repeating)]
    divided = rows[rows.groupby("cell_id")["matrix"].transform("nunique") > 1]
    counts, names = runs["matrix"].value_counts(), runs["matrix"].copy()
    notes: dict[str, str] = {}
    for cell_id, own in divided.groupby("cell_id")["matrix"]:
        usual, *others = sorted(set(own), key=lambda name: (-counts[name], name))
        if all(_letters(name) == _letters(usual) for name in others):
            names[own.index] = usual
            note = f"rows of the matrix {others[0]!r} count as {usual!r}, as the rest of their cell does"
        else:
            note = (
                f"cell {cell_id} has some seeds in the matrix {usual!r} and some in {others[0]!r}, "
                "which count apart. If one was edited, mend it, or bring the plan.csv"
            )
        notes.setdefault(others[0], note)
    return runs.assign(matrix=names), list(notes.values())


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, normalize("NFKC", name).casefold()))


def with_shared_labels(
    runs: pd.DataFrame, plan: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Of the labels that a cell's runs have, the one that most rows of both tables give it. With notes."""
    rows = pd.concat([runs[CELL].assign(is_run=True), plan[CELL].assign(is_run=False)], ignore_index=True)
    notes: list[str] = []
    if not rows[CELL].drop_duplicates().duplicated(KEY).any():
        return runs, plan, notes
    for name in LABELS:
        votes = rows.groupby([*KEY, name], dropna=False, as_index=False).agg(
            is_run=("is_run", "any"), in_cell=("is_run", "size")
        )
        # Where a cell is divided evenly, the label that other cells have too is the unedited one.
        votes["in_all"] = votes.groupby(name, dropna=False)["in_cell"].transform("sum")
        votes = votes[votes.duplicated(KEY, keep=False)]
        if votes.empty:
            continue
        votes = votes.sort_values(
            ["is_run", "in_cell", "in_all", name], ascending=[False, False, False, True]
        )
        chosen = votes.drop_duplicates(KEY)
        first, second = votes[name][among(votes, chosen.head(1), KEY)].astype("string").fillna("").iloc[:2]
        notes.append(
            f"the rows of {len(chosen):,} cell(s) differ in their {name!r}: cell {chosen['cell_id'].iloc[0]} "
            f"has {second!r} and {first!r}, and is shown with the latter"
        )
        runs, plan = (_relabelled(each, name, chosen) for each in (runs, plan))
    return runs, plan, notes


def _relabelled(rows: pd.DataFrame, name: str, chosen: pd.DataFrame) -> pd.DataFrame:
    labels = rows[KEY].merge(chosen, how="left")[name].set_axis(rows.index)
    return rows.assign(**{name: rows[name].mask(among(rows, chosen, KEY), labels)})
