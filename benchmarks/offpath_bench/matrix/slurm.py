"""Submitting what a matrix still lacks to Slurm, as job arrays.

A run is judged by its result file and by `squeue`, since many clusters keep no accounts for `sacct`.
"""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, TypeVar

from offpath_bench.matrix.jobs import Group, Setup, execute
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.run import Run
from offpath_bench.support.devices import resolve_devices
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import read_json, write_json

FORMAT_VERSION = 1
# Slurm's default limit is 1,001.
MAX_ARRAY = 1000
MAX_TIMEOUTS = 100
# They step the simulators in an evaluation.
CORES_PER_GPU = 4

T = TypeVar("T")


@dataclass(frozen=True)
class Resources:
    """Of one job, which trains a population on each of its GPUs, or one on a core."""

    partition: str | None = None
    minutes: int = 240
    gpus: int = 0


@dataclass(frozen=True)
class Submission:
    datasets: int
    runs: int
    queued_already: int


@dataclass(frozen=True)
class _Work:
    setup: Setup
    groups: list[Group]
    datasets: Sequence[DatasetRecipe] = ()

    @property
    def names(self) -> list[str]:
        return [
            *(each.name for each in self.datasets),
            *(run.id for group in self.groups for run in group.recorded),
        ]

    def __call__(self) -> None:
        # Submitit would ignore it, and Slurm kill the workers before they had saved a checkpoint.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        setup = replace(self.setup, devices=resolve_devices(self.setup.devices[0]))
        # Only here is a GPU's memory known, which may split a population.
        groups = [part for each in self.groups for part in setup.unfinished_groups(each.runs, each.recorded)]
        execute(groups, setup, self.datasets)

    def checkpoint(self) -> Any:
        """Submitit requeues this shortly before the time is up. The workers save as the process exits."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def require_slurm() -> None:
    if not find_spec("submitit"):
        raise UserError("--slurm needs Offpath's slurm extra; in a clone: pip install '.[bench,slurm]'")
    if missing := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        raise UserError(f"--slurm needs {', '.join(missing)} on the PATH, as on a cluster's login node")


def submit(planned: list[Run], runs: list[Run], setup: Setup, resources: Resources) -> Submission:
    """Submit the unfinished groups that no job has, after the datasets that they lack."""
    from offpath_bench.data.store import is_intact

    # The queue is read first: a job that is gone from it has written its result by then.
    queue = _Queue(setup)
    unfinished = setup.unfinished_groups(planned, runs)
    chosen = [group for group in unfinished if not any(run.id in queue.jobs for run in group.recorded)]
    recipes = dict.fromkeys(recipe for group in chosen for recipe in group.datasets)
    lacking = [each for each in recipes if each.name not in queue.jobs and not is_intact(each.folder)]
    on_a_core = replace(setup, devices=["cpu"], workers=1)
    queue.add([_Work(on_a_core, [], [each]) for each in lacking], replace(resources, gpus=0), after=[])
    after = [queue.jobs[each.name] for each in recipes if each.name in queue.jobs]
    queue.add([_Work(setup, part) for part in _parts(chosen, setup.workers)], resources, after)
    submitted, in_all = (sum(len(group.recorded) for group in each) for each in (chosen, unfinished))
    return Submission(len(lacking), submitted, in_all - submitted)


class _Queue:
    """The waiting or running job of each run and dataset that was submitted from an output folder."""

    def __init__(self, setup: Setup) -> None:
        self.path = setup.out / "slurm" / "submitted.json"
        # A job that a hidden partition or a user's filter kept off the list would be submitted again.
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
        unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        listed = subprocess.run(command, capture_output=True, text=True, env=unfiltered)
        if listed.returncode:
            raise UserError(f"squeue failed: {listed.stderr.strip()}")
        alive = set(listed.stdout.split())
        earlier = read_json(self.path, FORMAT_VERSION)["jobs"] if self.path.exists() else {}
        self.jobs: dict[str, str] = {name: job for name, job in earlier.items() if job in alive}

    def add(self, works: list[_Work], resources: Resources, after: list[str]) -> None:
        import submitit

        arrays = dict.fromkeys(job.partition("_")[0] for job in after)
        cores = CORES_PER_GPU * resources.gpus or 1
        executor = submitit.SlurmExecutor(self.path.parent, max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name="offpath",
            partition=resources.partition,
            time=resources.minutes,
            gres=f"gpu:{resources.gpus}" if resources.gpus else None,
            ntasks_per_node=1,
            cpus_per_task=cores,
            # From Slurm 22.05, `srun` may not inherit it.
            srun_args=[f"--cpus-per-task={cores}"],
            # Some clusters reject submitit's own.
            wckey=None,
            # Under JobRequeue=0, a job that runs out of time could not queue itself again.
            additional_parameters={"requeue": True},
            # Whatever its end: a run whose dataset is still missing makes it, or records why it cannot.
            dependency=":".join(["afterany", *arrays]) if arrays else None,
            stderr_to_stdout=True,
        )
        for part in _parts(works, MAX_ARRAY):
            try:
                jobs = executor.submit_array(part)
            except submitit.core.utils.FailedJobError as error:
                raise UserError(f"Slurm refused a job array; earlier ones stay queued. {error}") from None
            self.jobs |= {
                name: job.job_id for work, job in zip(part, jobs, strict=True) for name in work.names
            }
            write_json(self.path, {"jobs": self.jobs}, FORMAT_VERSION)


def _parts(items: list[T], size: int) -> Iterator[list[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
