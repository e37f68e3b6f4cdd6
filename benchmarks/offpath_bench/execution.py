"""Running what a matrix still lacks. Only the workers import torch."""

from contextlib import closing
from functools import partial
from pathlib import Path

from offpath_bench.algorithms.registry import ALGORITHMS, find_algorithm
from offpath_bench.datasets.recipe import DatasetRecipe
from offpath_bench.devices import use_one_thread
from offpath_bench.plan import Run
from offpath_bench.progress import Progress
from offpath_bench.run_folder import RunFolder
from offpath_bench.workers import Ended, Job, Report, run_jobs

# The time of one collected step, on the scale of an algorithm's `update_cost`.
STEP_COST = 0.03


def execute(runs: list[Run], out: Path, device: str, workers: int) -> None:
    """Make the datasets and train the runs. A failure is recorded in its run's folder."""
    datasets = {
        recipe: Job(f"dataset {recipe.name}", partial(_make_dataset, recipe), _dataset_cost(recipe))
        for run in runs
        if (recipe := run.cell.dataset)
    }
    run_of = {
        Job(
            run.label,
            partial(_train, run, RunFolder.of(run, out), device),
            find_algorithm(run.cell.algorithm).update_cost * run.cell.updates,
            after=datasets[run.cell.dataset] if run.cell.dataset else None,
        ): run
        for run in runs
    }
    # The longest first, so that no worker is left with a long one at the end.
    jobs = [*datasets.values(), *sorted(run_of, key=lambda job: -job.cost)]
    with Progress(jobs) as progress, closing(run_jobs(jobs, workers)) as events:
        for job, event in events:
            if not isinstance(event, Ended):
                progress.advance(job, event)
            elif job in run_of:
                progress.finish(job, _conclude(run_of[job], RunFolder.of(run_of[job], out), event))
            else:
                progress.finish(job, f"failed: {event.failure.reason}" if event.failure else "ready")


def _dataset_cost(recipe: DatasetRecipe) -> float:
    return recipe.steps * (STEP_COST + (ALGORITHMS["ddpg"].update_cost if recipe.behaviour else 0))


def _conclude(run: Run, folder: RunFolder, end: Ended) -> str:
    if end.failure:
        folder.start(run)
        folder.fail(end.failure.reason, end.failure.details)
        return f"failed: {end.failure.reason}"
    result = folder.result()
    assert result is not None
    return f"{result.status}, return {result.final_return:,.1f}, {result.seconds:.0f} s"


def _make_dataset(recipe: DatasetRecipe, report: Report) -> None:
    use_one_thread()
    from offpath_bench.datasets.make import ensure_dataset

    ensure_dataset(recipe, report)


def _train(run: Run, folder: RunFolder, device: str, report: Report) -> None:
    use_one_thread()
    from offpath_bench.training.run import train

    train(run, folder, device, report)
