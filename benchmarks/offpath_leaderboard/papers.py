"""Our returns beside the papers', which are read from their plots."""

import pandas as pd

from offpath_bench.matrix.results.leaderboard import leaderboard
from offpath_bench.matrix.results.tables import Results
from offpath_leaderboard.markdown import table

BCQ_PAPER = ["bcq", "ddpg", "dqn", "bc", "vae_bc"]
# Fujimoto et al. 2019, figure 2: the mean over the last tenth of each curve. The last figure is the data's,
# and in `concurrent` that of the agent which collects it.
BCQ_RETURNS = {
    ("HalfCheetah-v5", "final_buffer"): (8269, 1370, 2744, 6061, 6216, 6015),
    ("Hopper-v5", "final_buffer"): (1459, 1077, 289, 828, 976, 957),
    ("Walker2d-v5", "final_buffer"): (2051, 304, 91, 962, 1065, 974),
    ("HalfCheetah-v5", "concurrent"): (9276, 6857, -130, 8963, 8872, 7969),
    ("Hopper-v5", "concurrent"): (1698, 708, 564, 911, 970, 1809),
    ("Walker2d-v5", "concurrent"): (2416, 728, 47, 1144, 1087, 1428),
    ("HalfCheetah-v5", "imitation"): (9477, -668, -319, 9823, 9794, 10163),
    ("Hopper-v5", "imitation"): (3098, 18, 15, 3296, 3304, 3344),
    ("Walker2d-v5", "imitation"): (3258, 42, -2, 2810, 3088, 2995),
    ("HalfCheetah-v5", "imperfect"): (6113, 494, 2491, 3950, 4237, 2551),
    ("Hopper-v5", "imperfect"): (2365, 41, 26, 697, 841, 456),
    ("Walker2d-v5", "imperfect"): (2262, -4, 16, 870, 1114, 429),
}
PCL_COLUMNS = {
    "`pcl`": ("online", "pcl"),
    "`unified_pcl`": ("online", "unified_pcl"),
    "`a2c` (A3C)": ("online", "a2c"),
    "`dqn`": ("online", "dqn"),
    "`pcl` with demonstrations": ("online_demos", "pcl"),
}
# Nachum et al. 2017, figures 1 to 3: the end of each curve.
PCL_RETURNS: dict[str, tuple[float | None, ...]] = {
    "SyntheticTree": (18.8, 18.6, 17.5, 15.5, None),
    "Copy": (31.1, 31.2, 31.1, 31.1, None),
    "DuplicatedInput": (15.4, 15.5, 15.4, 15.6, None),
    "RepeatCopy": (93.3, 93.7, 93.3, 17.5, None),
    "Reverse": (22.8, 28.0, 21.6, 2.5, 31.1),
    "ReversedAddition": (31.7, 31.8, 31.5, 11.4, 31.6),
    "ReversedAddition3": (7.4, 14.8, 0.2, 3.8, 31.9),
    "HardReversedAddition": (21.8, 31.8, 16.7, 13.7, 31.7),
}


def beside_bcq(results: Results) -> str:
    returns, data = _means(results, "return_mean"), _means(results, "data_return")
    rows = []
    for (task, regime), theirs in BCQ_RETURNS.items():
        ours = [*(returns.get((task, regime, name)) for name in BCQ_PAPER), data.get((task, regime, "bc"))]
        rows.append([task, f"`{regime}`", *(_pair(*each, 0) for each in zip(ours, theirs, strict=True))])
    return table(["Task", "Regime", *(f"`{name}`" for name in BCQ_PAPER), "Data"], rows)


def beside_pcl(results: Results) -> str:
    returns, rows = _means(results, "return_mean"), []
    for task, theirs in PCL_RETURNS.items():
        ours = [returns.get((task, *column)) for column in PCL_COLUMNS.values()]
        rows.append([task, *(_pair(*each, 1) for each in zip(ours, theirs, strict=True))])
    return table(["Task", *PCL_COLUMNS], rows)


def _means(results: Results, column: str) -> pd.Series:
    return leaderboard(results.runs).set_index(["task", "regime", "algorithm"])[column]


def _pair(ours: float | None, theirs: float | None, decimals: int) -> str:
    if theirs is None:
        return ""
    return f"{'not run' if ours is None else f'{ours:z,.{decimals}f}'} ({theirs:,.{decimals}f})"
