"""A panel for each contest, laid out as in the papers: each regime starts a row, with its tasks across."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from offpath_bench.report.entrants import by_regime, titles
from offpath_bench.report.style import PAGE_PANEL_INCHES, wrapped

MAX_COLUMNS, MAX_ROWS = 4, 6
PANEL_INCHES = (3.3, 2.4)
MIN_WIDTH_INCHES = 5.5


@dataclass(frozen=True)
class Sheet:
    figure: Figure
    # Each with its contest's runs.
    panels: list[tuple[Axes, pd.DataFrame]]
    # To follow the figure's name, where one sheet does not hold every contest.
    suffix: str


def sheets(entries: pd.DataFrame) -> Iterator[Sheet]:
    regimes = by_regime(entries)
    columns = max(min(max(map(len, regimes)), MAX_COLUMNS), 1)
    rows = [each[start : start + columns] for each in regimes for start in range(0, len(each), columns)]
    names = titles(entries)
    for start in range(0, len(rows), MAX_ROWS):
        shown, panels = rows[start : start + MAX_ROWS], []
        size = max(PANEL_INCHES[0] * columns, MIN_WIDTH_INCHES), PANEL_INCHES[1] * len(shown) + 0.2
        figure = Figure(size, layout="constrained")
        for row, contests in enumerate(shown):
            for column, runs in enumerate(contests):
                axes = _with_ticks(figure.add_subplot(len(shown), columns, row * columns + column + 1))
                axes.set_title(wrapped(names[runs["contest"].iloc[0]], 38))
                panels.append((axes, runs))
        yield Sheet(figure, panels, f"-{start // MAX_ROWS + 1}" if start else "")


def lone_panel() -> tuple[Figure, Axes]:
    figure = Figure((PAGE_PANEL_INCHES, PANEL_INCHES[1]), layout="constrained")
    return figure, _with_ticks(figure.add_subplot())


def leave_blank(axes: Axes, reason: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, reason, color="#666666", ha="center", transform=axes.transAxes)


def _with_ticks(axes: Axes) -> Axes:
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return axes
