"""A worker's memory, and the time of sampling, on a large dataset."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import torch

from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.speed.contests import UPDATES, planned
from offpath_bench.speed.timing import Work, interleaved
from offpath_bench.support.devices import use_one_thread
from offpath_bench.training.stored_steps import StoredSteps
from offpath_bench.training.team import Team


def measure_large_data(steps: int, seconds: float, device: torch.device) -> tuple[float, dict[int, float]]:
    """The peak bytes of a process that trains BCQ, and a batch's seconds by the number of stored steps."""
    # The process that makes the dataset is a worker too, and may go on to train.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_one_thread) as pool:
        return pool.submit(_measure, steps, seconds, device).result()


def _measure(steps: int, seconds: float, device: torch.device) -> tuple[float, dict[int, float]]:
    run = planned("bcq", "HalfCheetah-v5", "random", {}, dataset_steps=steps)[0]
    assert isinstance(run.cell.dataset, DatasetRecipe)
    ensure_dataset(run.cell.dataset, lambda share: None, checkpoint_seconds=UPDATES)
    team = Team([run], device)
    interleaved({"update": team.iterate}, 0, device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def sampling(size: int) -> Work:
        assert team.data is not None
        source = StoredSteps(run, team.learners[0].agent, team.data.steps[:size], device)
        return lambda: source.batch(next(source.iteration()))

    times = interleaved({str(size): sampling(size) for size in (steps // 10, steps)}, seconds, device)
    return peak, {int(size): each for size, each in times.items()}
