"""Figures of the returns and the values in the course of training."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from offpath_bench.report.entrants import by_regime, titles
from offpath_bench.report.panels import leave_blank, lone_panel, sheets
from offpath_bench.report.style import DATA_LINE, Panel, Picture, add_legend, look
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS

# As many of one algorithm's settings are drawn, the best first.
SETTING_LINES = ("-", (0, (4, 1.5)), "-.")
MARKERS_A_LINE = 5
# The axis ends at this many times the true values, since a runaway estimate would flatten the other lines.
VALUE_RANGE = 2
# An estimate is drawn at most this many axes away, so that an infinite one leaves the panel too.
FAR = 1000

Legend = dict[str, dict[str, Any]]
Draw = Callable[[Axes, pd.DataFrame, pd.DataFrame], Legend]


def learning_curves(entries: pd.DataFrame, curves: pd.DataFrame) -> Iterator[Picture]:
    """Of one matrix. A figure is left out if it would be empty."""
    online, curves = entries["dataset"].isna(), curves.dropna(subset="return_mean")
    valued = entries["task"].isin(entries["task"][entries["true_value"].notna()])
    yield from _pictures(entries[~online], curves, _returns, "offline")
    yield from _pictures(entries[online], curves, _returns, "online")
    yield from _pictures(entries[valued], curves.dropna(subset="true_value"), _values, "values")


def return_panels(entries: pd.DataFrame, curves: pd.DataFrame) -> Iterator[Panel]:
    """Of one matrix, for the page."""
    return _panels(entries, curves.dropna(subset="return_mean"), _returns, "curve")


def value_panels(entries: pd.DataFrame, curves: pd.DataFrame) -> Iterator[Panel]:
    return _panels(entries, curves.dropna(subset=["return_mean", "true_value"]), _values, "values")


def over_seeds(points: pd.DataFrame, column: str) -> pd.DataFrame:
    """A row for each evaluation and a column for each run. One that ended early keeps its last figure."""
    figures = points.pivot(index="updates", columns="run_id", values=column).astype(float)
    longest = points.sort_values("updates")["run_id"].iloc[-1]
    return figures.ffill().bfill().loc[points["updates"][points["run_id"] == longest]]


def _pictures(entries: pd.DataFrame, curves: pd.DataFrame, draw: Draw, name: str) -> Iterator[Picture]:
    # A regime that has begun keeps a panel for each task, so that the columns line up.
    begun = entries["regime"][entries["run_id"].isin(curves["run_id"])]
    for sheet in sheets(entries[entries["regime"].isin(begun)]):
        legend: Legend = {}
        for axes, runs in sheet.panels:
            points = curves.merge(runs[["run_id", "entrant"]])
            if points.empty:
                leave_blank(axes, "no curves" if runs["status"].notna().any() else "no results")
            else:
                legend |= draw(axes, runs[runs["run_id"].isin(points["run_id"])], points)
        if legend:
            add_legend(sheet.figure, _entrants_first(legend))
            yield Picture.of(sheet.figure, name + sheet.suffix)


def _panels(entries: pd.DataFrame, curves: pd.DataFrame, draw: Draw, name: str) -> Iterator[Panel]:
    names = titles(entries)
    for runs in chain(*by_regime(entries[entries["run_id"].isin(curves["run_id"])])):
        (figure, axes), contest = lone_panel(), runs["contest"].iloc[0]
        legend = draw(axes, runs, curves.merge(runs[["run_id", "entrant"]]))
        add_legend(figure, _entrants_first(legend))
        drawn = runs.loc[runs["entrant"].isin(legend), ["matrix", "cell_id", "entrant"]].to_numpy()
        cells = {(matrix, cell): entrant for matrix, cell, entrant in drawn}
        yield replace(Panel.of(figure, f"{name}-{contest}", names[contest]), cells=cells)


def _entrants_first(legend: Legend) -> Legend:
    return dict(sorted(legend.items(), key=lambda item: ("marker" not in item[1], item[0])))


def _returns(axes: Axes, runs: pd.DataFrame, points: pd.DataFrame) -> Legend:
    legend, clock = _lines(runs), _label_clock(axes, runs, "return")
    for entrant, line in legend.items():
        own = points[points["entrant"] == entrant]
        returns = over_seeds(own, "return_mean")
        times = _times(own, clock)[returns.index]
        band = returns.min(axis=1), returns.max(axis=1)
        axes.fill_between(times, *band, color=line["color"], alpha=0.16, linewidth=0, gid=line["gid"])
        axes.plot(times, returns.mean(axis=1), markevery=_marked(times), **line)
    if pd.notna(data_return := runs["data_return"].mean()):
        axes.axhline(data_return, **DATA_LINE)
        legend["the data's mean"] = DATA_LINE
    if not (behaviour := points.groupby("updates")["behaviour_return"].mean().dropna()).empty:
        legend["its collector"] = DATA_LINE | {"linestyle": ":", "linewidth": 1.4}
        axes.plot(behaviour, **legend["its collector"])
    axes.set_xlim(left=0)
    return legend


def _values(axes: Axes, runs: pd.DataFrame, points: pd.DataFrame) -> Legend:
    legend, clock = _lines(runs), _label_clock(axes, runs, "value")
    reach, beyond = VALUE_RANGE * max(points["true_value"].abs().max(), 1), []
    for entrant, line in legend.items():
        own = points[points["entrant"] == entrant]
        estimate, truth = (over_seeds(own, each).mean(axis=1) for each in ("value_estimate", "true_value"))
        times = _times(own, clock)[truth.index]
        axes.plot(times, estimate.clip(-FAR * reach, FAR * reach), markevery=_marked(times), **line)
        axes.plot(times, truth, **line)[0].set(linestyle=":", markevery=[-1], markerfacecolor="white")
        if abs(final := estimate.iloc[-1]) > reach:
            beyond.append(f"{entrant[:24]} ends at {final:{',.0f' if abs(final) < 1e7 else '.1e'}}")
    low, high = max(axes.dataLim.ymin, -reach), min(axes.dataLim.ymax, reach)
    margin = 0.05 * (high - low) or 1
    axes.set(xlim=(0, None), ylim=(low - margin, high + margin))
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    # On the left, since the estimates that stay in the panel are highest at their ends.
    axes.text(0.02, 0.98, "\n".join(beyond), size=8, va="top", bbox=box, transform=axes.transAxes)
    return legend | {"true values": {"color": "grey", "linestyle": ":"}}


def _lines(runs: pd.DataFrame) -> Legend:
    """The line of each entrant that is drawn."""
    means = runs.groupby(["algorithm", "entrant", "cell_id"], as_index=False).agg({"final_return": "mean"})
    best = means.sort_values("final_return", ascending=False, kind="stable")
    return {
        entrant: look(str(algorithm)) | {"linestyle": style, "gid": f"cell:{cell}"}
        for algorithm, own in best.groupby("algorithm")
        for entrant, cell, style in zip(own["entrant"], own["cell_id"], SETTING_LINES, strict=False)
    }


def _label_clock(axes: Axes, runs: pd.DataFrame, figure: str) -> str:
    """The column to plot along. Online, equal iterations mean equal data only on the PCL paper's tasks."""
    clock = "iterations" if runs["task"].iloc[0] in PCL_PAPER_TASKS else "env_steps"
    clock = "updates" if runs["dataset"].notna().any() else clock
    axes.set(xlabel=clock.replace("_", " "), ylabel=figure)
    return clock


def _times(points: pd.DataFrame, clock: str) -> pd.Series:
    """At each evaluation, the mean over the runs that are still going."""
    return points[clock].astype(float).groupby(points["updates"]).mean()


def _marked(times: pd.Series) -> slice:
    """Counted from the last point, which is the one that is scored."""
    return slice(None, None, -max(len(times) // MARKERS_A_LINE, 1))
