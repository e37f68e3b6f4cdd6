"""From run folders to tables."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from offpath_bench.matrix.results.tables import (
    CURVE_COLUMNS,
    PLAN_COLUMNS,
    RUN_COLUMNS,
    SCORED,
    Results,
    in_order,
    table,
)
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.regimes.experts.catalog import find_references
from offpath_bench.runs.folder import Result, RunFolder
from offpath_bench.runs.run import Run
from offpath_bench.tasks.catalog import References

Row = dict[str, Any]


def labels(run: Run) -> Row:
    cell = run.cell
    return {
        "run_id": run.id,
        "cell_id": cell.id,
        # Spaces around a cell are not read back.
        "matrix": run.matrix.strip() or repr(run.matrix),
        "task": cell.task,
        "regime": cell.regime,
        "dataset": cell.dataset and cell.dataset.name,
        "algorithm": cell.algorithm,
        "variant": run.variant,
        "seed": run.seed,
        "updates": cell.updates,
    }


def plan_table(runs: list[Run]) -> pd.DataFrame:
    return in_order(table([labels(run) for run in runs if not run.skip_reason], PLAN_COLUMNS))


def collect_runs(
    runs: list[Run], out: Path, plan: pd.DataFrame, others: Iterable[tuple[Row, RunFolder]] = ()
) -> Results:
    folders = [(labels(run), RunFolder.of(run, out)) for run in runs if not run.skip_reason]
    skips = [
        labels(run) | {"status": "skipped", "reason": run.skip_reason} for run in runs if run.skip_reason
    ]
    return collect([*folders, *others], plan, skips)


def collect(
    folders: Iterable[tuple[Row, RunFolder]], plan: pd.DataFrame, skips: Iterable[Row] = ()
) -> Results:
    """Of the runs that have ended. Each folder comes with its run's labels."""
    rows, points, references_of = list(skips), [], cache(find_references)
    for names, folder in folders:
        if result := folder.result():
            references = references_of(names["task"])
            rows.append(names | _figures(result, references))
            if result.status in SCORED:
                points += _points(names, folder, references)
    curves = table(points, CURVE_COLUMNS).sort_values(["run_id", "updates"], ignore_index=True)
    return Results(in_order(table(rows, RUN_COLUMNS)), curves, plan)


def _figures(result: Result, references: References | None) -> Row:
    return {
        **vars(result),
        **{f"seconds_{phase}": seconds for phase, seconds in (result.seconds_by_phase or {}).items()},
        "score": _score(result.final_return, references),
        "data_score": _score(result.data_return, references),
        "reason": result.reason and " ".join(result.reason.split()),
    }


def _points(names: Row, folder: RunFolder, references: References | None) -> list[Row]:
    points: list[Row] = [
        point | {"run_id": names["run_id"], "score": _score(point.get("return_mean"), references)}
        for point in folder.curve()
    ]
    regime = REGIMES.get(names["regime"])
    if regime and regime.growing and (behaviour := folder.curve("behaviour.csv")):
        steps, returns = ([each[key] for each in behaviour] for key in ("env_steps", "return_mean"))
        for point in points:
            point["behaviour_return"] = np.interp(point["data_steps"], steps, returns)
    return points


def _score(value: float | None, references: References | None) -> float | None:
    if value is None or references is None or references.expert <= references.random:
        return None
    return 100 * (value - references.random) / (references.expert - references.random)
