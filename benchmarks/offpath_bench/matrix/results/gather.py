"""All that the output folder of `offpath run` holds: its run folders, and the tables of earlier commands."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from offpath_bench.matrix.results.collect import Row, collect_runs, labels, plan_table
from offpath_bench.matrix.results.merge import combine, overruled, stored_tables
from offpath_bench.matrix.results.tables import SCORED, Results, among
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.run import Run
from offpath_bench.support.errors import UserError


def gather(planned: list[Run], shard: list[Run], out: Path) -> Results:
    """With the matrix's new plan. Of the runs that an edit took out of it, the finished ones stay."""
    plan, earlier, matrices = plan_table(planned), stored_tables(out), {labels(planned[0])["matrix"]}
    other_plans = earlier.plan[~earlier.plan["matrix"].isin(matrices)]
    own = {run.id for run in shard}
    runs = [run for run in planned if run.id in own or not run.skip_reason]
    fresh = collect_runs(runs, out, plan, _unplanned(out, plan, earlier, matrices))
    rows = earlier.runs
    is_current = ~rows["matrix"].isin(matrices) | rows["run_id"].isin([run.id for run in planned])
    rows = rows[rows["status"].isin(SCORED) | (is_current & ~among(rows, fresh.runs))]
    # As a run's folder serves every matrix that has the run, so does its row.
    shared = plan[~among(plan, earlier.scored)].merge(earlier.figures)
    kept = replace(earlier, runs=pd.concat([rows, shared], ignore_index=True), plan=other_plans)
    return combine([(out / "runs", fresh), (out / "runs.csv", overruled(kept, fresh))])


def without_folders(results: Results, out: Path) -> frozenset[str]:
    """The finished runs that are rows alone. A folder whose result was deleted asks for a new one."""
    return frozenset(results.scored["run_id"]).difference(RunFolder.all_in(out))


def _unplanned(
    out: Path, plan: pd.DataFrame, earlier: Results, matrices: set[str]
) -> Iterator[tuple[Row, RunFolder]]:
    """The folders of other matrices, and of this one before an edit. Their jobs may have ended since."""
    known = earlier.wanted.groupby("run_id")["matrix"].agg(list).to_dict()
    planned = set(plan["run_id"])
    for run_id, folder in RunFolder.all_in(out).items():
        if run_id in planned and matrices.issuperset(known.get(run_id, ())):
            continue
        # It may be unfinished, or a folder of the user's own.
        with suppress(UserError, OSError):
            run = folder.stored_run(failed_too=True)
            for matrix in known.get(run_id, [labels(run)["matrix"]]) if run.id == run_id else ():
                if matrix not in matrices or (run_id not in planned and folder.is_finished()):
                    yield labels(run) | {"matrix": matrix}, folder
