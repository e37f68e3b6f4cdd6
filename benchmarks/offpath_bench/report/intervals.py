"""The figure of the aggregate scores."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from offpath_bench.report.style import PAGE_PANEL_INCHES, Panel, Picture, look, wrapped
from offpath_bench.support.files import digest

MAX_COLUMNS, MAX_PANELS, MAX_ENTRANTS = 3, 18, 12
SHORT_NAME = 20


def aggregate_intervals(means: pd.DataFrame) -> Iterator[Picture]:
    """Of one matrix."""
    comparisons = [each.head(MAX_ENTRANTS) for _, each in means.groupby("comparison")]
    for start in range(0, len(comparisons), MAX_PANELS):
        shown = comparisons[start : start + MAX_PANELS]
        long_names = means["entrant"].str.len().max() > SHORT_NAME
        columns = 1 if long_names else min(len(shown), MAX_COLUMNS)
        rows = [shown[first : first + columns] for first in range(0, len(shown), columns)]
        heights = [(0.42 if long_names else 0.24) * max(map(len, row)) + 0.2 for row in rows]
        figure = Figure(
            (9 if long_names else 4.2 * columns, sum(heights) + 1.1 * len(rows)), layout="constrained"
        )
        grid = figure.add_gridspec(len(rows), columns, height_ratios=heights)
        for place, comparison in enumerate(shown):
            axes = figure.add_subplot(grid[place])
            _draw(axes, comparison, label_width=50)
            axes.set_title("\n".join(wrapped(each, 48) for each in _scope(comparison)), size=8.5)
        yield Picture.of(figure, "aggregates" + (f"-{start // MAX_PANELS + 1}" if start else ""))


def aggregate_panels(means: pd.DataFrame) -> Iterator[Panel]:
    """Of one matrix, for the page."""
    for number, comparison in means.groupby("comparison"):
        shown = comparison.head(MAX_ENTRANTS)
        row_inches = 0.45 if shown["entrant"].str.len().max() > SHORT_NAME else 0.24
        figure = Figure((PAGE_PANEL_INCHES, row_inches * len(shown) + 0.7), layout="constrained")
        _draw(figure.add_subplot(), shown, label_width=SHORT_NAME)
        name = f"means-{digest([shown['matrix'].iloc[0], str(number)])}"
        yield Panel.of(figure, name, " on ".join(_scope(shown)))


def _scope(means: pd.DataFrame) -> tuple[str, str]:
    regimes, tasks = means[["regimes", "tasks"]].iloc[0]
    return regimes, tasks if len(tasks) <= 64 else f"{tasks.count(', ') + 1} tasks"


def _draw(axes: Axes, means: pd.DataFrame, label_width: int) -> None:
    for place, (_, row) in enumerate(means.iterrows()):
        line = look(row["algorithm"])
        axes.hlines(place, row["iqm_low"], row["iqm_high"], line["color"], linewidth=7, alpha=0.55)
        axes.plot(row["iqm"], place, markersize=7, markeredgecolor="black", markeredgewidth=0.5, **line)
    cells = means["cells"].iloc[0]
    axes.axvline(0, color="#999999", linewidth=0.8, zorder=1)
    axes.set_yticks(range(len(means)), [wrapped(name, label_width) for name in means["entrant"]])
    axes.set(xlabel=f"score, over {cells} cells" if cells > 1 else "score", ylim=(len(means) - 0.4, -0.6))
    axes.grid(axis="y", visible=False)
