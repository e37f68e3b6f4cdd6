"""A picture of a source: its returns, its episodes' lengths and its actions."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from offpath_bench.data.logs.dataset import Logs
from offpath_bench.data.logs.summary import action_columns
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import replacing

SUFFIXES = (".png", ".svg", ".pdf")
# Okabe and Ito's, which the colour-blind can tell apart.
BLUE, ORANGE = "#0072B2", "#E69F00"
BINS = 40
PANELS_A_ROW = 3
MAX_ACTIONS_SHOWN = 9


def require_figure_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"a figure's name must end in {', '.join(SUFFIXES)}; got {path}")


def draw(logs: Logs, path: Path) -> None:
    steps, names = logs.steps, action_columns(logs)[:MAX_ACTIONS_SHOWN]
    rows = 1 + -(-len(names) // PANELS_A_ROW)
    figure = Figure((11, 2.8 * rows), layout="constrained")
    in_order, of_returns, of_lengths, *of_actions = (
        figure.add_subplot(rows, PANELS_A_ROW, panel + 1) for panel in range(PANELS_A_ROW + len(names))
    )
    returns, terminal = steps.returns(), steps.terminated[steps.ends]
    for chosen, colour in ((terminal, BLUE), (~terminal, ORANGE)):
        in_order.plot(
            np.flatnonzero(chosen), returns[chosen], ".", color=colour, markersize=4, rasterized=True
        )
    in_order.set(xlabel="episode", ylabel="return")
    for axes, values, label in (
        (of_returns, returns, "return"),
        (of_lengths, steps.lengths, "episode length"),
    ):
        labels, parts = ["terminated", "cut off"], [values[terminal], values[~terminal]]
        axes.hist(parts, _bins(values), stacked=True, color=[BLUE, ORANGE], label=labels)
        axes.set(xlabel=label, ylabel="episodes")
    of_lengths.legend(frameon=False)
    for axes, values, name in zip(
        of_actions, steps.actions.reshape(len(steps.ends), -1).T, names, strict=False
    ):
        axes.hist(values, _bins(values), color="grey")
        axes.set_xlabel(name[:60], parse_math=False)
        axes.set_ylabel("steps")
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)


def _bins(values: np.ndarray) -> Any:
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind == "i":
        width = (high - low) // BINS + 1
        return np.arange(low - 0.5, high + width, width)
    room = 1e-6 * max(abs(low), abs(high), 1)
    return np.linspace(low - room, high + room, BINS + 1)
