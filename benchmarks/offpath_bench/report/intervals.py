"""The figure of the aggregate scores."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from offpath_bench.report.style import Picture, look, wrapped

MAX_COLUMNS, MAX_PANELS, MAX_ENTRANTS = 3, 18, 12
CAPTION = (
    "Interquartile mean of the final scores, with its 95% stratified bootstrap interval. 0 is random play "
    "and 100 the expert. A panel covers only the cells that all of its algorithms have, and shows at most "
    f"the best {MAX_ENTRANTS}."
)


def aggregate_intervals(means: pd.DataFrame) -> Iterator[Picture]:
    """Of one matrix."""
    comparisons = [each.head(MAX_ENTRANTS) for _, each in means.groupby("comparison")]
    for start in range(0, len(comparisons), MAX_PANELS):
        shown = comparisons[start : start + MAX_PANELS]
        long_names = means["entrant"].str.len().max() > 20
        columns = 1 if long_names else min(len(shown), MAX_COLUMNS)
        rows = [shown[first : first + columns] for first in range(0, len(shown), columns)]
        heights = [(0.42 if long_names else 0.24) * max(map(len, row)) + 0.2 for row in rows]
        figure = Figure(
            (9 if long_names else 4.2 * columns, sum(heights) + 1.1 * len(rows)), layout="constrained"
        )
        grid = figure.add_gridspec(len(rows), columns, height_ratios=heights)
        for place, comparison in enumerate(shown):
            _draw(figure.add_subplot(grid[place]), comparison)
        yield Picture.of(figure, "aggregates" + (f"-{start // MAX_PANELS + 1}" if start else ""), CAPTION)


def _draw(axes: Axes, means: pd.DataFrame) -> None:
    for place, (_, row) in enumerate(means.iterrows()):
        line = look(row["algorithm"])
        axes.hlines(place, row["iqm_low"], row["iqm_high"], line["color"], linewidth=7, alpha=0.55)
        axes.plot(row["iqm"], place, markersize=7, markeredgecolor="black", markeredgewidth=0.5, **line)
    regimes, tasks, cells = means[["regimes", "tasks", "cells"]].iloc[0]
    tasks = tasks if len(tasks) <= 64 else f"{tasks.count(', ') + 1} tasks"
    axes.set_title(f"{wrapped(regimes, 48)}\n{wrapped(tasks, 48)}", size=8.5)
    axes.axvline(0, color="#999999", linewidth=0.8, zorder=1)
    axes.set_yticks(range(len(means)), [wrapped(name, 50) for name in means["entrant"]])
    axes.set(xlabel=f"score, over {cells} cells" if cells > 1 else "score", ylim=(len(means) - 0.4, -0.6))
    axes.grid(axis="y", visible=False)
