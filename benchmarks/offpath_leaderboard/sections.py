"""The generated parts of the READMEs, as Markdown."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from offpath_bench.matrix.results.leaderboard import leaderboard
from offpath_bench.matrix.results.tables import Results
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.report.coverage import caveats
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS
from offpath_leaderboard.checks import PENDING, VERDICTS, difference, measured
from offpath_leaderboard.claims import FIXED_BATCHES
from offpath_leaderboard.findings import findings
from offpath_leaderboard.markdown import table
from offpath_leaderboard.papers import BCQ_PAPER, beside_bcq, beside_pcl


def _status(results: Results) -> str:
    runs = results.scored
    hours = (runs.groupby("hardware")["seconds"].sum() / 3600).items()
    spent = " and ".join(f"{time:.1f} hours of one core on {name}" for name, time in hours)
    diverged = (runs["status"] == "diverged").sum()
    return "\n\n".join(
        [
            *(f"**{each}**" for each in caveats(results)),
            f"{len(runs)} runs, of which {diverged} diverged, took {spent}.",
        ]
    )


def _leaders(results: Results) -> str:
    """For each kind of fixed batch, the highest mean score, and those not clearly below it."""
    runs, rows = measured(results), []
    for regime in FIXED_BATCHES:
        own = runs[runs["regime"] == regime]
        cells = {
            name: [scores.to_numpy(float) for _, scores in its.groupby("contest")["score"]]
            for name, its in own.groupby("algorithm")
        }
        means = own.groupby("algorithm")["score"].mean().sort_values(ascending=False)
        best, *others = means.index.drop("data")
        close = [name for name in others if difference(cells[best], cells[name]).low <= 0]
        leader, *rivals = (f"`{name}` {means[name]:z.0f}" for name in [best, *close])
        described = f"`{regime}`: {REGIMES[regime].summary}"
        rows.append([described, f"{means['data']:.0f}", f"**{leader}**", ", ".join(rivals)])
    return table(["Data", "Its score", "Highest score", "Not clearly lower"], rows)


def _claims(results: Results) -> str:
    rows = [
        [
            each.claim.statement,
            each.verdict if each.verdict == PENDING else f"**{each.verdict}**{each.extent}",
            "<br>".join([f"{each.claim.figure}:", *each.lines]) if each.lines else "",
            each.claim.paper,
        ]
        for each in findings(results)
    ]
    return table(["Claim", "Verdict", "Ours", "The paper's"], rows)


def _headline(results: Results) -> str:
    found = findings(results)
    claims = {kind: [each.claim.statement for each in found if each.verdict == kind] for kind in VERDICTS}
    return table(
        ["Verdict", "Claim"], [[kind, "<br>".join(own)] for kind, own in claims.items() if own][::-1]
    )


def _returns(offline: bool, algorithms: list[str], results: Results) -> str:
    """A row for each contest that has begun, and their curves."""
    board, rows = leaderboard(results.runs[results.runs["dataset"].notna() == offline]), []
    for regime in REGIMES:
        for task in dict.fromkeys([*PCL_PAPER_TASKS, *sorted(set(board["task"]))]):
            cells = board[(board["task"] == task) & (board["regime"] == regime)].set_index("algorithm")
            if not cells.empty:
                data = [f"{cells['data_return'].mean():,.0f}"] if offline else []
                figures = [
                    _cell(cells.loc[name], int(not offline)) if name in cells.index else ""
                    for name in algorithms
                ]
                rows.append([task, f"`{regime}`", *data, *figures])
    headings = ["Task", "Regime", *(["Data"] if offline else []), *(f"`{name}`" for name in algorithms)]
    figure = f"![Learning curves](figures/cpu-{'offline' if offline else 'online'}.png)"
    return f"{table(headings, rows)}\n\n{figure}" if rows else "Not run yet."


def _cell(cell: Any, decimals: int) -> str:
    text = f"{cell['return_mean']:z,.{decimals}f} ± {cell['return_std']:,.{decimals}f}" + "†" * bool(
        cell["diverged"]
    )
    return f"**{text}**" if pd.notna(cell["rank"]) and cell["rank"] == 1 else text


SECTIONS: dict[str, Callable[[Results], str]] = {
    "status": _status,
    "leaders": _leaders,
    "claims": _claims,
    "beside_bcq": beside_bcq,
    "beside_pcl": beside_pcl,
    "offline": partial(_returns, True, [*BCQ_PAPER, "td3_bc", "iql", "rebrac", "cql", "pcl", "anchored_pcl"]),
    "online": partial(_returns, False, ["pcl", "unified_pcl", "a2c", "dqn"]),
    "headline": _headline,
}
