"""The CPU time of `offpath report` on made-up sweeps. Prints a table.

Usage: python benchmarks/reporting.py [RUNS]...
"""

import resource
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from offpath_bench.matrix.results.folder import write_results
from offpath_bench.matrix.results.tables import CURVE_COLUMNS, PLAN_COLUMNS, RUN_COLUMNS, Results, table
from offpath_bench.support.files import digest

SIZES = (7_500, 15_000, 30_000)
TASKS = ("Hopper-v5", "HalfCheetah-v5", "Walker2d-v5")
SEEDS, EVALUATIONS, UPDATES = 3, 5, 10_000


def made_up(size: int, tasks: tuple[str, ...]) -> Results:
    random, rows, points = np.random.default_rng(0), [], []
    for setting, task, seed in product(range(size // len(tasks) // SEEDS), tasks, range(SEEDS)):
        cell_id, score = digest([setting, task]), random.normal(50, 20)
        ids = {"run_id": digest([cell_id, seed]), "cell_id": cell_id, "seed": seed}
        contest = {"matrix": "sweep", "task": task, "regime": "imperfect", "dataset": f"{task}-imperfect-v0"}
        entrant = {"algorithm": "bcq", "variant": f"learning_rate={(setting + 1) / 1e6}", "updates": UPDATES}
        rows.append(ids | contest | entrant | {"status": "ok", "final_return": 30 * score, "score": score})
        for share in np.arange(1, EVALUATIONS + 1) / EVALUATIONS:
            clock = dict.fromkeys(["updates", "iterations"], round(share * UPDATES))
            points.append(ids | clock | {"return_mean": 30 * share * score, "score": share * score})
    return Results(table(rows, RUN_COLUMNS), table(points, CURVE_COLUMNS), table(rows, PLAN_COLUMNS))


def cpu_seconds(source: Path) -> float:
    """Of the whole command, from Python's start."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "offpath_bench", "report", str(source), "--out", str(source / "report")]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    print("| Runs | Tasks | Settings | CPU time, s |\n|---|---|---|---|")
    for tasks, size in product((TASKS[:1], TASKS), [*map(int, sys.argv[1:])] or SIZES):
        with tempfile.TemporaryDirectory() as folder:
            write_results(results := made_up(size, tasks), Path(folder))
            counts = len(results.runs), len(tasks), results.runs["variant"].nunique()
            print(*(f"| {each:,}" for each in counts), f"| {cpu_seconds(Path(folder)):.0f} |", flush=True)


if __name__ == "__main__":
    main()
