"""From runs.csv to leaderboard.csv."""

import pandas as pd

from offpath_bench.matrix.results.statistics import mean_interval
from offpath_bench.matrix.results.tables import CELL, CONTEST, FQE_COLUMNS, SCORED, rounded

AVERAGED = ["threshold_iterations", "threshold_env_steps", "value_estimate", "true_value", *FQE_COLUMNS]
LEADERBOARD_COLUMNS = [
    *CONTEST,
    *["algorithm", "variant", "rank", "seeds", "diverged", "failed"],
    *["return_mean", "return_std", "return_low", "return_high"],
    *["score", "score_low", "score_high", "data_return", "data_score"],
    *["updates", "dataset_steps", "env_steps", "reached", *AVERAGED, "cell_id"],
]


def leaderboard(runs: pd.DataFrame) -> pd.DataFrame:
    """One row a cell, skipped ones apart. Diverged runs count in the means; failed ones have no return."""
    tried = runs[runs["status"] != "skipped"]
    tried = tried.assign(
        finished=tried["status"].isin(SCORED),
        diverged=tried["status"] == "diverged",
        failed=tried["status"] == "failed",
    )
    cells = tried.groupby(CELL, dropna=False, as_index=False).agg(
        seeds=("finished", "sum"),
        diverged=("diverged", "sum"),
        failed=("failed", "sum"),
        return_mean=("final_return", "mean"),
        return_std=("final_return", "std"),
        score_std=("score", "std"),
        scores=("score", "count"),
        reached=("threshold_iterations", "count"),
        dataset_steps=("dataset_steps", "first"),
        **{name: (name, "mean") for name in ("score", "data_return", "data_score", "env_steps", *AVERAGED)},
    )
    cells["return_low"], cells["return_high"] = mean_interval(
        cells["return_mean"], cells["return_std"], cells["seeds"]
    )
    cells["score_low"], cells["score_high"] = mean_interval(
        cells["score"], cells["score_std"], cells["scores"]
    )
    cells = rounded(cells)
    ranks = cells.groupby(CONTEST, dropna=False)["return_mean"].rank(ascending=False, method="min")
    cells = cells.assign(rank=ranks.astype("Int64")).sort_values([*CONTEST, "rank"], kind="stable")
    return cells[LEADERBOARD_COLUMNS].reset_index(drop=True)
