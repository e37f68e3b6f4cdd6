"""Running what a matrix still lacks. Only the workers import torch."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from offpath_bench.matrix.costs import dataset_seconds, run_seconds
from offpath_bench.matrix.populations import families, first_release_groups, populations
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.folder import RunFolder, checkpoints_path, listed_members
from offpath_bench.runs.run import Run
from offpath_bench.support.devices import cores, gpu_bytes, use_one_thread
from offpath_bench.support.notices import notify
from offpath_bench.support.progress import Progress
from offpath_bench.support.wording import counted
from offpath_bench.support.workers import Ended, Job, OnProgress, run_jobs
from offpath_bench.tasks.catalog import NO_TASK
from offpath_bench.training.method import Method


@dataclass(frozen=True)
class Group:
    """A population, and the ids of its members that only train along, so that the others' numbers stay."""

    runs: list[Run]
    unrecorded: frozenset[str] = frozenset()

    @property
    def recorded(self) -> list[Run]:
        return [run for run in self.runs if run.id not in self.unrecorded]

    @property
    def datasets(self) -> list[DatasetRecipe]:
        """Those that are made; logs are read by each population."""
        recipes = dict.fromkeys(run.cell.dataset for run in self.runs)
        return [each for each in recipes if isinstance(each, DatasetRecipe)]

    @property
    def label(self) -> str:
        first, *others = self.recorded
        # Logs without a task have the task "none".
        name = first.label.removeprefix(f"{NO_TASK} ")
        if all(run.cell.id == first.cell.id for run in others):
            return ", ".join([name, *(str(run.seed) for run in others)])
        return f"{name} and {counted(len(others), 'other run')}"


@dataclass(frozen=True)
class Setup:
    out: Path
    devices: Sequence[str]
    workers: int
    checkpoint_seconds: float
    method: Method = Method()  # noqa: RUF009
    # The ids of runs whose results are recorded elsewhere.
    done: frozenset[str] = frozenset()

    def is_finished(self, run: Run) -> bool:
        return run.id in self.done or RunFolder.of(run, self.out).is_finished()

    def unfinished_groups(self, planned: list[Run], chosen: list[Run]) -> list[Group]:
        """The populations of the whole plan that have a chosen run without a result."""
        wanted = {run.id for run in chosen if not run.skip_reason and not self.is_finished(run)}
        memory = gpu_bytes(self.devices)
        usual = [part for family in families(planned) for part in populations(family, memory)]
        groups = []
        for runs in (*self._begun(planned, wanted), *usual):
            ids = {run.id for run in runs}
            if ids & wanted:
                groups.append(Group(runs, frozenset(ids - wanted)))
                wanted -= ids
        return groups

    def _begun(self, planned: list[Run], wanted: set[str]) -> Iterator[list[Run]]:
        """Those with a checkpoint go on as they are, though the matrix or the release may have changed."""
        kind, by_id = self.devices[0].partition(":")[0], {run.id: run for run in planned}
        listed = [
            [by_id[each] for each in ids] for ids in listed_members(self.out) if by_id.keys() >= set(ids)
        ]
        for runs in (*listed, *first_release_groups(planned, kind == "cuda")):
            is_allowed = len(runs) <= (runs[0].seeds_together or len(runs))
            if (
                is_allowed
                and any(run.id in wanted for run in runs)
                and any(checkpoints_path(runs, self.out, kind).glob("[0-9]*.pt"))
            ):
                yield runs


def execute(groups: Sequence[Group], setup: Setup, datasets: Sequence[DatasetRecipe] = ()) -> None:
    """Make `datasets` and those that the groups need, and train. A run's folder records its failure."""
    makers = {
        recipe: Job(f"dataset {recipe.name}", partial(_make_dataset, recipe, setup), dataset_seconds(recipe))
        for recipe in (*datasets, *(recipe for group in groups for recipe in group.datasets))
    }
    group_of = {
        Job(
            group.label,
            partial(_train, group, setup),
            sum(map(run_seconds, group.runs)),
            after=[makers[recipe] for recipe in group.datasets],
        ): group
        for group in groups
    }
    # The longest first, so that no worker is left with a long one at the end.
    jobs, notices = [*makers.values(), *sorted(group_of, key=lambda job: -job.cost)], set()
    lacking, spared = set[object](), list[Group]()
    with Progress(jobs) as progress, closing(run_jobs(jobs, setup.workers)) as events:
        for job, event in events:
            if isinstance(event, str):
                if event not in notices:
                    notify(event)
                notices.add(event)
            elif not isinstance(event, Ended):
                progress.advance(job, event)
            elif job in group_of:
                runs = group_of[job].recorded
                if not lacking.isdisjoint(group_of[job].datasets):
                    # The members whose own datasets are at hand train without the others.
                    healthy = [run for run in runs if run.cell.dataset not in lacking]
                    spared += [Group(healthy)] if healthy else []
                    runs = [run for run in runs if run.cell.dataset in lacking]
                progress.finish(job, "; ".join(_conclude(run, setup.out, event) for run in runs) or "put off")
            else:
                lacking |= {recipe for recipe, maker in makers.items() if maker is job and event.failure}
                progress.finish(job, f"failed: {event.failure.reason}" if event.failure else "ready")
    if spared:
        execute(spared, setup)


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


def _train(group: Group, setup: Setup, report: OnProgress, slot: int) -> None:
    use_one_thread()
    import torch

    from offpath_bench.runs.train import train

    device, method = torch.device(setup.devices[slot % len(setup.devices)]), setup.method
    if device.type == "cuda":
        torch.cuda.set_device(device)
        method = replace(method, threads=max(cores() // setup.workers, 1))
    train(group.runs, setup.out, device, report, setup.checkpoint_seconds, method, group.unrecorded)
    # Torch's traces refer to themselves, and would hold the weights until the next collection.
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
