"""The study's figures, as the tables of docs/estimates.md."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from offpath_bench.support.wording import number
from offpath_leaderboard.markdown import filled, table

SOURCES = ("tabular", "simulator")
# Of the way from the logger to the optimum.
LARGE_GAIN = 0.2
# A gain below this is rounding.
NO_GAIN = 1e-9
TRAITS = ("episodes", "dynamics", "logger", "propensities", "size")
# BCQ with its usual setting.
BCQ = ("threshold=0.3", "max_perturbation=0.05")
WAYS = {
    "select": "`select`",
    "random": "A random candidate",
    "fqe": "The highest FQE estimate",
    "bcq": "Always BCQ",
}


@dataclass(frozen=True)
class Results:
    folder: Path

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        rows = pd.read_csv(self.folder / "verdicts.csv")
        return rows.assign(
            is_covered=rows["true_gain"].between(rows["gain_low"], rows["gain_high"]),
            is_better=rows["verdict"] == "better",
            is_unsupported=rows["verdict"] == "unsupported",
            gains_much=rows["true_gain"] >= (LARGE_GAIN * rows["optimal_gain"]).clip(lower=NO_GAIN),
            width=(rows["gain_high"] - rows["gain_low"]) / rows["return_std"],
        )

    @cached_property
    def choices(self) -> pd.DataFrame:
        """For each log, the true gain of the best candidate, and of each way to choose one."""
        rows = pd.read_csv(self.folder / "candidates.csv")
        gains, by_case = rows.set_index("case")["true_gain"], rows.groupby("case")
        found = {
            "best": by_case["true_gain"].max(),
            "select": gains[rows["chosen"].to_numpy()],
            "random": by_case["true_gain"].mean(),
            "fqe": gains.iloc[by_case["gain"].idxmax().to_numpy()],
            "bcq": gains[rows["setting"].isin(BCQ).to_numpy()],
        }
        return pd.DataFrame(found).join(self.verdicts.query("policy == 'chosen'").set_index("case"))


def refreshed(text: str, folder: Path) -> str:
    results = Results(folder)
    return filled(text, lambda name: SECTIONS[name](results))


def share(flags: pd.Series) -> str:
    """With Clopper and Pearson's 95% interval."""
    if flags.empty:
        return "none"
    low, high = stats.binomtest(int(flags.sum()), len(flags)).proportion_ci()
    return f"{flags.mean():.0%}, {flags.sum()} of {len(flags)} ({100 * low:.0f} to {100 * high:.0f})"


def median(values: pd.Series, form: str) -> str:
    """With a 95% interval from the order statistics, where there are enough."""
    if values.empty:
        return "none"
    low, high = np.array(stats.quantile_test(values).confidence_interval())
    return format(values.median(), form) + f" ({low:{form}} to {high:{form}})" * (not np.isnan(low + high))


def _covered(rows: pd.DataFrame) -> str:
    return share(rows["is_covered"][~rows["is_unsupported"]])


def _false_alarms(rows: pd.DataFrame) -> str:
    return share(rows["is_better"][rows["true_gain"] < -NO_GAIN])


def _power(rows: pd.DataFrame) -> str:
    known = rows.dropna(subset="optimal_gain")
    return share(known["is_better"][known["gains_much"]]) if len(known) else "no exact optimum"


def _verdicts(results: Results) -> str:
    figures: list[tuple[str, str, Callable[[pd.DataFrame], str]]] = [
        (
            "The 95% interval holds the true gain, where the verdict is not `unsupported`",
            "85% or more",
            _covered,
        ),
        ("… for the chosen policies alone", "", lambda rows: _covered(rows.query("policy == 'chosen'"))),
        ("`better` is said of a policy that is truly worse", "at most 5%", _false_alarms),
        (
            "… of the slightly worse rules alone",
            "",
            lambda rows: _false_alarms(rows.query("policy != 'chosen'")),
        ),
        (
            "`better` is said where the chosen policy gains a fifth of the way to the optimum",
            "60% or more",
            _power,
        ),
        ("… where it gains anything", "", lambda rows: share(rows["is_better"][rows["true_gain"] > NO_GAIN])),
        ("The verdict is `unsupported`", "", lambda rows: share(rows["is_unsupported"])),
        (
            "The interval's median width, in standard deviations of an episode's return",
            "",
            lambda rows: median(rows["width"][~rows["is_unsupported"]], ".2f"),
        ),
    ]
    by_source = [results.verdicts[results.verdicts["source"] == source] for source in SOURCES]
    rows = [[name, target, *map(figure, by_source)] for name, target, figure in figures]
    return table(["Figure", "Target", "Tabular", "Simulators"], rows)


def _choices(results: Results) -> str:
    headings, columns = ["Way of choosing"], [list(WAYS.values())]
    for source in SOURCES:
        own = results.choices[results.choices["source"] == source]
        gaining, others = own[own["best"] > NO_GAIN], own[own["best"] <= NO_GAIN]
        name = "Tabular" if source == "tabular" else "Simulators"
        headings.append(f"{name}: share of the best gain, on {len(gaining)} logs")
        columns.append([median(gaining[way] / gaining["best"], ".0%") for way in WAYS])
        if len(others):
            headings.append(f"{name}: regret, on the other {len(others)}")
            columns.append(
                [median((others["best"] - others[way]) / others["return_std"], ".2f") for way in WAYS]
            )
    return table(headings, map(list, zip(*columns, strict=True)))


def _traits(results: Results) -> str:
    tabular = results.verdicts.query("source == 'tabular'")
    rows = [
        [
            f"{trait}: {number(value) if isinstance(value, float) else value!s}",
            _covered(own),
            _false_alarms(own),
            _power(own),
        ]
        for trait in TRAITS
        for value, own in tabular.groupby(trait)
    ]
    return table(
        ["Tabular logs", "The interval holds", "`better` of a worse policy", "`better` of a large gain"], rows
    )


def _simulators(results: Results) -> str:
    def signed(value: float) -> str:
        return number(value, "+", 3)

    rows = [
        [
            f"{row['task']}, {row['actions']}, {row['dynamics']}",
            f"{row['logger']}: {number(row['logger_value'], digits=3)}",
            f"`{row['verdict']}`",
            f"{signed(row['gain'])} ({signed(row['gain_low'])} to {signed(row['gain_high'])})",
            f"{signed(row['true_gain'])} ± {row['true_gain_error']:.1g}",
            signed(row["best"]),
        ]
        for row in results.choices.query("source == 'simulator'").to_dict("records")
    ]
    return table(["Task", "Logger", "Verdict", "Estimated gain", "True gain", "Best candidate's"], rows)


SECTIONS = {"verdicts": _verdicts, "choices": _choices, "traits": _traits, "simulators": _simulators}
