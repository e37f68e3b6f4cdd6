"""The files of a report."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pandas as pd
from jinja2 import Template

from offpath_bench.matrix.results.folder import write_results
from offpath_bench.matrix.results.tables import Results
from offpath_bench.report import PAGE_NAME
from offpath_bench.report.aggregates import aggregates
from offpath_bench.report.coverage import missing_runs
from offpath_bench.report.curves import learning_curves
from offpath_bench.report.entrants import entries
from offpath_bench.report.intervals import aggregate_intervals
from offpath_bench.report.page import page
from offpath_bench.report.style import Picture, report_style
from offpath_bench.support.files import digest, replacing, slug
from offpath_bench.support.ownership import is_page, is_report_figure, require_replaceable


def write_report(results: Results, out: Path, layout: Template | None = None) -> pd.DataFrame:
    """Returns the leaderboard. If one of the files is another's, nothing is written.

    `layout` extends the page's own template.
    """
    require_replaceable(out / PAGE_NAME, is_page)
    runs = entries(results)
    means, pairs = aggregates(runs)
    with report_style():
        pictures = {
            out / "figures" / f"{each.name}.png": each for each in _pictures(runs, results.curves, means)
        }
    for path in pictures:
        require_replaceable(path, is_report_figure)
    tables = {"aggregates": means, "pairs": pairs, "missing": missing_runs(results)}
    board = write_results(results, out, **tables)
    for path, picture in pictures.items():
        _write(picture.png, path)
    text = page(results, runs, tables | {"leaderboard": board, "runs": results.runs}, layout)
    _write(text.encode(), out / PAGE_NAME)
    return board


def _pictures(runs: pd.DataFrame, curves: pd.DataFrame, means: pd.DataFrame) -> Iterator[Picture]:
    for matrix in runs["matrix"].unique():
        # Two names may have one slug, or differ in their case alone.
        prefix = matrix if slug(matrix).lower() == matrix else f"{slug(matrix)}-{digest(matrix)[:6]}"
        own_means, own_runs = (each[each["matrix"] == matrix] for each in (means, runs))
        for each in chain(aggregate_intervals(own_means), learning_curves(own_runs, curves)):
            yield replace(each, name=f"{prefix}-{each.name}")


def _write(content: bytes, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
