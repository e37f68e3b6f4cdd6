"""Figures of the returns and the values in the course of training."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from offpath_bench.report.panels import leave_blank, sheets
from offpath_bench.report.style import DATA_LINE, Picture, add_legend, look
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS

# As many of one algorithm's settings are drawn, the best first.
SETTING_LINES = ("-", (0, (4, 1.5)), "-.")
MARKERS_A_LINE = 5
# The axis ends at this many times the true values, since a runaway estimate would flatten the other lines.
VALUE_RANGE = 2
# An estimate is drawn at most this many axes away, so that an infinite one leaves the panel too.
FAR = 1000

RETURNS = (
    "Return of the greedy policy. A line is the mean of the seeds, and its band reaches from the worst seed "
    f"to the best. Of a sweep, each algorithm's {len(SETTING_LINES)} best settings are drawn."
)
VALUES = (
    "The critic's estimate (solid) and the true discounted return of its policy (dotted), from the same "
    "stored steps, as means of the seeds. An estimate that ends outside its panel is given in the corner."
)

Legend = dict[str, dict[str, Any]]
Draw = Callable[[Axes, pd.DataFrame, pd.DataFrame], Legend]


def learning_curves(entries: pd.DataFrame, curves: pd.DataFrame) -> Iterator[Picture]:
    """Of one matrix. A figure is left out if it would be empty."""
    online = entries["dataset"].isna()
    valued = entries["task"].isin(entries["task"][entries["true_value"].notna()])
    yield from _pictures(entries[~online], curves, _returns, "offline", RETURNS)
    yield from _pictures(entries[online], curves, _returns, "online", RETURNS)
    yield from _pictures(entries[valued], curves.dropna(subset="true_value"), _values, "values", VALUES)


def over_seeds(points: pd.DataFrame, column: str) -> pd.DataFrame:
    """A row for each evaluation and a column for each run. One that ended early keeps its last figure."""
    figures = points.pivot(index="updates", columns="run_id", values=column).astype(float)
    longest = points.sort_values("updates")["run_id"].iloc[-1]
    return figures.ffill().bfill().loc[points["updates"][points["run_id"] == longest]]


def _pictures(
    entries: pd.DataFrame, curves: pd.DataFrame, draw: Draw, name: str, caption: str
) -> Iterator[Picture]:
    curves = curves.dropna(subset="return_mean")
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
            add_legend(
                sheet.figure,
                dict(sorted(legend.items(), key=lambda item: ("marker" not in item[1], item[0]))),
            )
            yield Picture.of(sheet.figure, name + sheet.suffix, caption)


def _returns(axes: Axes, runs: pd.DataFrame, points: pd.DataFrame) -> Legend:
    legend, clock = _lines(runs), _label_clock(axes, runs, "return")
    for entrant, line in legend.items():
        own = points[points["entrant"] == entrant]
        returns = over_seeds(own, "return_mean")
        times = _times(own, clock)[returns.index]
        band = returns.min(axis=1), returns.max(axis=1)
        axes.fill_between(times, *band, color=line["color"], alpha=0.16, linewidth=0)
        axes.plot(times, returns.mean(axis=1), markevery=_marked(times), **line)
    if pd.notna(data_return := runs["data_return"].mean()):
        axes.axhline(data_return, **DATA_LINE)
        legend["the data's mean return"] = DATA_LINE
    if not (behaviour := points.groupby("updates")["behaviour_return"].mean().dropna()).empty:
        legend["the agent that collects it"] = DATA_LINE | {"linestyle": ":", "linewidth": 1.4}
        axes.plot(behaviour, **legend["the agent that collects it"])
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
        axes.plot(times, truth, color=line["color"], linestyle=":")
        if abs(final := estimate.iloc[-1]) > reach:
            beyond.append(f"{entrant[:24]} ends at {final:{',.0f' if abs(final) < 1e7 else '.1e'}}")
    low, high = max(axes.dataLim.ymin, -reach), min(axes.dataLim.ymax, reach)
    margin = 0.05 * (high - low) or 1
    axes.set(xlim=(0, None), ylim=(low - margin, high + margin))
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    axes.text(0.98, 0.98, "\n".join(beyond), size=8, ha="right", va="top", bbox=box, transform=axes.transAxes)
    return legend | {"true value": {"color": "black", "linestyle": ":"}}


def _lines(runs: pd.DataFrame) -> Legend:
    """The line of each entrant that is drawn."""
    means = runs.groupby(["algorithm", "entrant"], as_index=False).agg({"final_return": "mean"})
    best = means.sort_values("final_return", ascending=False, kind="stable")
    return {
        entrant: look(str(algorithm)) | {"linestyle": style}
        for algorithm, entrants in best.groupby("algorithm")["entrant"]
        for entrant, style in zip(entrants, SETTING_LINES, strict=False)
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
