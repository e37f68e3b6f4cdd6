"""The results in several folders and files as one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from offpath_bench.matrix.results.collect import collect, labels
from offpath_bench.matrix.results.copies import OUTCOME, clashes, most_exact_first
from offpath_bench.matrix.results.labels import with_planned_matrices, with_shared_labels
from offpath_bench.matrix.results.reading import read_tables
from offpath_bench.matrix.results.tables import (
    PLAN_COLUMNS,
    RUN_COLUMNS,
    SCORED,
    SLACK,
    STATUSES,
    Results,
    among,
    in_order,
    table,
)
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import checksum
from offpath_bench.support.ownership import has_content

# Results, and where they were found.
Part = tuple[Path, Results]


def merge(sources: list[Path], preferred: Path | None = None) -> Results:
    """A run counts once in its matrix. The order of the sources plays no part.

    A result in the `preferred` source takes the place of any other for that run.
    """
    parts = [part for source in sources for part in _read(source)]
    if preferred:
        chosen = combine(list(_read(preferred)))
        parts = [(preferred, chosen), *((origin, overruled(part, chosen)) for origin, part in parts)]
    return combine(parts)


def combine(parts: list[Part]) -> Results:
    runs = pd.concat([part.runs.assign(source=str(origin)) for origin, part in parts], ignore_index=True)
    runs = runs.reindex(columns=[*RUN_COLUMNS, SLACK, "source"])
    _refuse_clashes(runs[runs["status"].isin(SCORED)])
    runs, plan, notes = with_shared_labels(
        runs, pd.concat([part.plan for _, part in parts], ignore_index=True)
    )
    runs = most_exact_first(runs[list(RUN_COLUMNS)], ["run_id"])
    runs = runs.sort_values("status", key=lambda status: status.map(STATUSES.index), kind="stable")
    curves = pd.concat([part.curves for _, part in parts])
    curves = most_exact_first(curves[curves["run_id"].isin(runs["run_id"])], ["run_id", "updates"])
    return Results(
        in_order(runs.drop_duplicates(["matrix", "run_id"])),
        curves.drop_duplicates(["run_id", "updates"]).sort_values(["run_id", "updates"], ignore_index=True),
        in_order(plan.drop_duplicates(["matrix", "run_id"])),
        tuple(dict.fromkeys([*(note for _, part in parts for note in part.notes), *notes])),
    )


def overruled(results: Results, winner: Results) -> Results:
    """With the winner's figures for the runs that it has a result of, in whichever matrix they are here."""
    if results.runs.empty or winner.scored.empty:
        return results
    figures = winner.figures
    is_settled = results.runs["run_id"].isin(figures["run_id"])
    settled = results.runs[is_settled]
    # A curve stays if it is that of the winning result, which came without one.
    stale = {*winner.curves["run_id"], *settled["run_id"][~among(settled, figures, ["run_id", *OUTCOME])]}
    elsewhere = settled.loc[~among(settled, winner.scored), list(PLAN_COLUMNS)].merge(figures)
    runs = pd.concat([results.runs[~is_settled], elsewhere], ignore_index=True)
    return replace(results, runs=runs, curves=results.curves[~results.curves["run_id"].isin(stale)])


def stored_tables(out: Path) -> Results:
    """Those that it lacks are empty."""
    paths = [out / f"{name}.csv" for name in ("runs", "curves", "plan")]
    return _read_once(tuple((path, checksum(path)) if has_content(path) else (None, "") for path in paths))


@lru_cache(maxsize=2)
def _read_once(files: tuple[tuple[Path | None, str], ...]) -> Results:
    """A command looks at its output folder several times."""
    return with_planned_matrices(read_tables(*(path for path, _ in files)))


def results_in(out: Path) -> list[Part]:
    """A command that was stopped, or is still running, has results in folders that its runs.csv lacks."""
    stored, folders = stored_tables(out), RunFolder.all_in(out)
    if not folders:
        return [(out / "runs.csv", stored)]
    # A folder that nothing here lists may be that of an older matrix.
    listed = pd.concat([stored.plan, stored.scored[list(PLAN_COLUMNS)]]).drop_duplicates(["matrix", "run_id"])
    begun: list[Any] = listed[listed["run_id"].isin(list(folders))].to_dict("records")
    found = collect([(names, folders[names["run_id"]]) for names in begun], table([], PLAN_COLUMNS))
    return [(out / "runs.csv", stored), (out / "runs", found)]


def _refuse_clashes(scored: pd.DataFrame) -> None:
    if pair := next(clashes(scored), None):
        clash = pd.DataFrame(pair).sort_index()
        clash = clash.assign(figure=clash["final_return"].fillna(clash["fqe_estimate"]))
        results = [f"{each.figure} ({each.status}) in {each.source}" for each in clash.itertuples()]
        advice = (
            "`offpath report --prefer SOURCE` chooses one" if clash["source"].is_unique else "Delete one row"
        )
        raise UserError(
            f"run {clash['run_id'].iloc[0]} has different results: {', and '.join(results)}. {advice}"
        )


def _read(source: Path) -> Iterator[Part]:
    if not source.is_dir():
        # The curves and the plan beside a file that has been renamed may be another's.
        is_whole = source.name == "runs.csv" and has_content(source)
        yield source, stored_tables(source.parent) if is_whole else with_planned_matrices(read_tables(source))
    elif (folder := RunFolder(source)).settings_path.exists() and not _has_tables(source):
        yield source, _one_run(folder)
    elif _has_tables(source):
        yield from results_in(source)
        if folder.policy_path.exists():
            yield source, _one_run(folder)
    elif source.name == "runs" and RunFolder.all_in(source.parent) and _has_tables(source.parent):
        yield from results_in(source.parent)[1:]
    else:
        raise UserError(
            f"{source} is neither a run's folder nor the --out of `offpath run` or `offpath report`"
        )


def _one_run(folder: RunFolder) -> Results:
    return collect([(labels(folder.stored_run(failed_too=True)), folder)], table([], PLAN_COLUMNS))


def _has_tables(out: Path) -> bool:
    return (out / "runs.csv").exists() or (out / "plan.csv").exists()
