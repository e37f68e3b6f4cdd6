"""A panel for each contest, laid out as in the papers: each regime starts a row, with its tasks across."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.report.style import wrapped
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS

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
    by_regime = [_contests(entries[entries["regime"] == regime]) for regime in REGIMES]
    columns = max(min(max(map(len, by_regime)), MAX_COLUMNS), 1)
    rows = [each[start : start + columns] for each in by_regime for start in range(0, len(each), columns)]
    datasets = entries.groupby(["task", "regime"])["dataset"].nunique()
    for start in range(0, len(rows), MAX_ROWS):
        shown, panels = rows[start : start + MAX_ROWS], []
        size = max(PANEL_INCHES[0] * columns, MIN_WIDTH_INCHES), PANEL_INCHES[1] * len(shown) + 0.2
        figure = Figure(size, layout="constrained")
        for row, contests in enumerate(shown):
            for column, runs in enumerate(contests):
                task, regime, dataset = runs[["task", "regime", "dataset"]].iloc[0]
                axes = figure.add_subplot(len(shown), columns, row * columns + column + 1)
                axes.set_title(wrapped(dataset if datasets[task, regime] > 1 else f"{task}, {regime}", 38))
                axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 2.5, 5, 10]))
                axes.xaxis.set_major_formatter("{x:,.0f}")
                panels.append((axes, runs))
        yield Sheet(figure, panels, f"-{start // MAX_ROWS + 1}" if start else "")


def leave_blank(axes: Axes, reason: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, reason, color="#666666", ha="center", transform=axes.transAxes)


def _contests(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """The PCL paper's tasks come first, in its order."""
    order = {task: place for place, task in enumerate(PCL_PAPER_TASKS)}
    contests = [each for _, each in runs.groupby("contest")]
    return sorted(contests, key=lambda each: order.get(each["task"].iloc[0], len(order)))
