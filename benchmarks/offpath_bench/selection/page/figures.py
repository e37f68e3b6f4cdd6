"""The page's figures. They hold none of a user's text, whose letters their font may lack."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from offpath_bench.report.style import DATA_LINE, Picture
from offpath_bench.selection.page.differences import Amount

POLICY, LOGGER = "#332288", "#BBBBBB"
# In inches. It can still be read on a phone.
WIDTH = 4.4
BINS = 30


def gain_intervals(estimates: list[dict[str, Any]]) -> Picture:
    """From the rows of `Outcome.estimates`, each with a "name"."""
    figure = Figure((WIDTH, 0.75 + 0.4 * len(estimates)), layout="constrained")
    axes = figure.add_subplot()
    axes.axvline(0, **DATA_LINE)
    for place, row in enumerate(estimates):
        if has_interval := math.isfinite(row["gain_high"] - row["gain_low"]):
            axes.hlines(place, row["gain_low"], row["gain_high"], POLICY, linewidth=7, alpha=0.4)
        if has_gain := math.isfinite(row["gain"]):
            axes.plot(row["gain"], place, "o", color=POLICY, markersize=7)
        if not (has_gain and has_interval):
            note = "no interval" if has_gain else "no estimate"
            axes.text(
                0.5, place - 0.2, note, transform=axes.get_yaxis_transform(), ha="center", backgroundcolor="w"
            )
    axes.set_yticks(range(len(estimates)), [row["name"].replace(" ", "\n", 1) for row in estimates])
    axes.set(xlabel="gain in an episode", ylim=(len(estimates) - 0.4, -0.6))
    axes.locator_params("x", nbins=5)
    axes.grid(axis="y", visible=False)
    caption = (
        "Each estimate of the gain, with its 95% interval. Right of the dashed line, the policy is better."
    )
    return Picture.of(figure, "gains", caption)


def distributions(amount: Amount) -> Picture:
    figure = Figure((WIDTH, 2.2), layout="constrained")
    axes, edges = figure.add_subplot(), np.histogram_bin_edges([amount.logged, amount.policy], BINS)
    logged, policy = (np.histogram(each, edges)[0] / len(each) for each in (amount.logged, amount.policy))
    axes.stairs(logged, edges, fill=True, color=LOGGER, label="logger")
    axes.stairs(policy, edges, color=POLICY, linewidth=1.6, label="policy")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set_ylabel("share of the steps")
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    figure.legend(loc="outside upper right", ncols=2)
    return Picture.of(figure, "distributions", f"The values of {amount.name}.")
