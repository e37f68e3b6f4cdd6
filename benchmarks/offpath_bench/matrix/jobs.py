"""Running what a matrix still lacks. Only the workers import torch."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from offpath_bench.matrix.costs import dataset_seconds, run_seconds
from offpath_bench.matrix.plan import Run
from offpath_bench.matrix.populations import groups
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support.devices import cores, use_one_thread
from offpath_bench.support.progress import Progress
from offpath_bench.support.workers import Ended, Job, OnProgress, run_jobs

MAX_EVALUATORS = 8
CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Setup:
    """Where and how runs train. Of these, only the kind of device has a bearing on their results."""

    out: Path
    devices: Sequence[str]
    workers: int
    checkpoint_seconds: float
    # The ids of runs whose results are recorded elsewhere.
    done: frozenset[str] = frozenset()

    def is_finished(self, run: Run) -> bool:
        return run.id in self.done or RunFolder.of(run, self.out).is_finished()

    def unfinished_groups(self, runs: list[Run]) -> list[list[Run]]:
        found = groups([run for run in runs if not run.skip_reason], on_gpu=self.devices[0] != "cpu")
        return [group for group in found if not all(map(self.is_finished, group))]


def execute(chosen: list[list[Run]], setup: Setup, datasets: Sequence[DatasetRecipe] = ()) -> None:
    """Make `datasets` and those that the groups need, and train. A run's folder records its failure."""
    makers: dict[object, Job] = {
        recipe: Job(f"dataset {recipe.name}", partial(_make_dataset, recipe, setup), dataset_seconds(recipe))
        for recipe in (*datasets, *needed_datasets(chosen))
    }
    group_of = {
        Job(
            _label(group),
            partial(_train, group, setup),
            sum(map(run_seconds, group)),
            after=makers.get(group[0].cell.dataset),
        ): group
        for group in chosen
    }
    # The longest first, so that no worker is left with a long one at the end.
    jobs = [*makers.values(), *sorted(group_of, key=lambda job: -job.cost)]
    with Progress(jobs) as progress, closing(run_jobs(jobs, setup.workers)) as events:
        for job, event in events:
            if not isinstance(event, Ended):
                progress.advance(job, event)
            elif job in group_of:
                own = [run for run in group_of[job] if run.id not in setup.done]
                progress.finish(job, "; ".join(_conclude(run, setup.out, event) for run in own))
            else:
                progress.finish(job, f"failed: {event.failure.reason}" if event.failure else "ready")


def needed_datasets(chosen: list[list[Run]]) -> list[DatasetRecipe]:
    """Those that are made; logs are read by each run."""
    recipes = dict.fromkeys(group[0].cell.dataset for group in chosen)
    return [each for each in recipes if isinstance(each, DatasetRecipe)]


def _label(group: list[Run]) -> str:
    return ", ".join([group[0].label, *(str(run.seed) for run in group[1:])])


def _conclude(run: Run, out: Path, end: Ended) -> str:
    folder = RunFolder.of(run, out)
    if end.failure and not folder.is_finished():
        folder.start(run)
        folder.fail(end.failure.reason, end.failure.details)
    result = folder.result()
    assert result is not None
    if result.status == "failed":
        return f"failed: {result.reason}"
    figures = {"return": result.final_return, "estimate": result.fqe_estimate}
    shown = (f"{name} {value:,.1f}" for name, value in figures.items() if value is not None)
    return ", ".join([result.status, *shown, f"{result.seconds:.0f} s"])


def _make_dataset(recipe: DatasetRecipe, setup: Setup, report: OnProgress, slot: int) -> None:
    use_one_thread()
    from offpath_bench.regimes.making import ensure_dataset

    ensure_dataset(recipe, report, setup.checkpoint_seconds)


def _train(group: list[Run], setup: Setup, report: OnProgress, slot: int) -> None:
    use_one_thread()
    import torch

    from offpath_bench.runs.train import train

    device, evaluators = torch.device(setup.devices[slot % len(setup.devices)]), 0
    if device.type == "cuda":
        torch.cuda.set_device(device)
        evaluators = min(max(cores() // setup.workers - 1, 1), MAX_EVALUATORS)
    train(group, setup.out, device, report, setup.checkpoint_seconds, evaluators, setup.done)
