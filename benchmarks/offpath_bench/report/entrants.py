"""Names for what competes: an algorithm, or one setting of it in a sweep."""

import pandas as pd

from offpath_bench.matrix.results.tables import CELL, CONTEST, Results


def entries(results: Results) -> pd.DataFrame:
    """The wanted runs with their `entrant`, the number of their `contest`, and any results."""
    runs = results.wanted
    cells = runs[CELL].drop_duplicates()
    names = {
        index: name
        for _, rivals in cells.groupby([*CONTEST, "algorithm"], dropna=False)
        for index, name in _names(rivals).items()
    }
    runs = runs.merge(cells.assign(entrant=pd.Series(names, dtype="string")))
    runs["contest"] = runs.groupby(CONTEST, dropna=False).ngroup()
    figures = results.scored.drop(columns=[*CELL[1:], "seed"])
    return runs.merge(figures, how="left", on=["matrix", "run_id"])


def _names(cells: pd.DataFrame) -> pd.Series:
    """Of one algorithm's cells in a contest: only what tells them apart, so that names recur."""
    settings = [
        [*variant.removeprefix("default").split(), f"updates={updates}"]
        for variant, updates in zip(cells["variant"], cells["updates"], strict=True)
    ]
    shared = set.intersection(*map(set, settings))
    own = [" ".join(each for each in words if each not in shared) for words in settings]
    names = (cells["algorithm"] + " " + pd.Series(own, cells.index)).str.strip()
    return names.where(~names.duplicated(keep=False), names + " " + cells["cell_id"])
