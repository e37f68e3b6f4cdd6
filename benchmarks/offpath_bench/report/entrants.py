"""Names for what competes, an algorithm or one setting of it in a sweep, and for where it does."""

import pandas as pd

from offpath_bench.matrix.results.tables import CELL, CONTEST, Results
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS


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


def by_regime(entries: pd.DataFrame) -> list[list[pd.DataFrame]]:
    """For each regime, each contest's runs. The PCL paper's tasks come first, in its order."""
    order = {task: place for place, task in enumerate(PCL_PAPER_TASKS)}
    contests = sorted(
        (runs for _, runs in entries.groupby("contest")),
        key=lambda runs: order.get(runs["task"].iloc[0], len(order)),
    )
    return [[runs for runs in contests if runs["regime"].iloc[0] == regime] for regime in REGIMES]


def titles(entries: pd.DataFrame) -> dict[int, str]:
    """Of one matrix's contests: the task and the regime, or the dataset where those have several."""
    first = entries.drop_duplicates("contest").set_index("contest")
    is_shared = first.duplicated(["task", "regime"], keep=False)
    names = first["dataset"].where(is_shared, first["task"] + ", " + first["regime"])
    return dict(zip(first.index, names, strict=True))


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
