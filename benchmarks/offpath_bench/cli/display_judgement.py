"""What the commands print of a policy's worth."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offpath_bench.cli.display_logs import show_ledger
from offpath_bench.data.logs.summary import summarize
from offpath_bench.evaluation.settings import CONFOUNDING
from offpath_bench.support.console import say, show_table, warn
from offpath_bench.support.wording import number, percent

if TYPE_CHECKING:
    import pandas as pd

    from offpath_bench.selection.outcome import Outcome
    from offpath_bench.selection.plan import Plan


def show_returns(found: dict[str, Any]) -> None:
    text = (
        "Return on {task}: {mean_return:,.1f} ± {std_return:,.1f} over {episodes:,} episodes; "
        "{discounted_return:,.1f} discounted by {gamma:g}"
    )
    say(text.format(**found))
    for warning in found["warnings"]:
        warn(warning)


def show_estimates(table: "pd.DataFrame") -> None:
    rows: list[dict[Any, Any]] = table.to_dict("records")
    first = rows[0]
    discount = "undiscounted" if first["gamma"] == 1 else f"discounted by {first['gamma']:g}"
    say(
        f"An episode's return up to step {first['horizon']:,}, {discount}, is "
        f"{number(first['logger_value'])} for the logger. The policy's is estimated:"
    )
    lines = [
        (
            row["estimator"] + " (unreliable)" * (not row["reliable"]),
            number(row["value"]),
            number(row["gain"], "+"),
            ""
            if math.isnan(row["gain_low"])
            else f"{number(row['gain_low'], '+')} to {number(row['gain_high'], '+')}",
            number(row["effective_sample_size"], digits=2),
        )
        for row in rows
    ]
    columns = ["estimator", "return", "gain", "95% interval", "effective episodes"]
    show_table(columns, lines, numbers=columns[1:])
    say(f"Verdict: {first['verdict']}. {first['explanation']}\n{CONFOUNDING}")


def show_plan(plan: "Plan") -> None:
    show_ledger(summarize(plan.logs))
    training, choice, verdict = (f"{(plan.split == part).sum():,}" for part in plan.horizons)
    say(
        f"Training {len(plan.candidates)} candidates for {plan.candidates[0].run.cell.updates:,} updates on "
        f"{training} episodes; {choice} others choose among them, and {verdict} more judge the choice."
    )


def show_selection(outcome: "Outcome", out: Path) -> None:
    from offpath_bench.selection.folder import SelectionFolder

    lines = [
        (
            f"{row['algorithm']} {row['setting']}",
            "chosen" if row["chosen"] else row["status"],
            number(row["gain"], "+"),
            number(row["lower_bound"], "+"),
            percent(row["untried_actions"]),
        )
        for row in outcome.table().to_dict("records")
    ]
    columns, folder = ["candidate", "", "gain", "lower bound", "untried"], SelectionFolder(out.resolve())
    show_table(columns, lines, numbers=columns[2:])
    show_estimates(outcome.estimates())
    say(f"\n{outcome.advice}\nPolicy: {folder.best_path}\nReport: {folder.page_path}")
