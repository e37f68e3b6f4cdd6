"""The report as one HTML page, which needs no other file."""

from typing import Any

import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template

from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.matrix.results.statistics import RESAMPLES
from offpath_bench.matrix.results.tables import Results
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.report.aggregates import MAX_PAIRED_ENTRANTS
from offpath_bench.report.coverage import caveats
from offpath_bench.report.curves import SETTING_LINES, return_panels, value_panels
from offpath_bench.report.grid import grids
from offpath_bench.report.intervals import MAX_ENTRANTS, aggregate_panels
from offpath_bench.report.listings import SHOWN, listing
from offpath_bench.report.style import report_style


def template(package: str, name: str, **values: Any) -> Template:
    """One of the package's, which may include or extend the report's."""
    return Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("offpath_bench.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    ).get_template(name, globals=values)


def page(
    results: Results, entries: pd.DataFrame, tables: dict[str, pd.DataFrame], layout: Template | None
) -> str:
    runs, means = results.runs, tables["aggregates"]
    with report_style():
        curves, values = (
            {matrix: list(panels(own, results.curves)) for matrix, own in entries.groupby("matrix")}
            for panels in (return_panels, value_panels)
        )
        intervals = {matrix: list(aggregate_panels(own)) for matrix, own in means.groupby("matrix")}
    links = {
        cell: f"{panel.name}-{cell[1]}" for own in curves.values() for panel in own for cell in panel.cells
    }
    regimes, algorithms = set(entries["regime"]), set(entries["algorithm"])
    return (layout or template("offpath_bench.report", "page.html")).render(
        matrices=sorted({*runs["matrix"], *tables["missing"]["matrix"]}),
        statuses=runs["status"].value_counts().sort_index().to_dict(),
        hours=runs["seconds"].sum() / 3600,
        hardware=sorted(runs["hardware"].dropna().unique()),
        gaps=caveats(results),
        tasks=set(entries["task"]),
        regimes={name: each.summary for name, each in REGIMES.items() if name in regimes},
        algorithms={name: each.summary for name, each in ALGORITHMS.items() if name in algorithms},
        grids=list(grids(entries, tables["leaderboard"])),
        curves=curves,
        values=values,
        intervals=intervals,
        links=links,
        listings={name: listing(name, tables[name], links) for name in SHOWN},
        resamples=RESAMPLES,
        max_paired=MAX_PAIRED_ENTRANTS,
        max_entrants=MAX_ENTRANTS,
        max_settings=len(SETTING_LINES),
    )
