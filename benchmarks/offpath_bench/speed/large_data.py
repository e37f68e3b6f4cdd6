"""A worker's memory on a large dataset."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import torch

from offpath_bench.runs.assembly import assemble
from offpath_bench.speed.contests import planned
from offpath_bench.speed.paced import paced
from offpath_bench.support.devices import use_one_thread


def peak_bytes(steps: int, seeds: int, device: torch.device) -> float:
    """Of a new process that trains a population of BCQ at the quick size, or of its GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_one_thread) as pool:
        return pool.submit(_measure, steps, seeds, device).result()


def _measure(steps: int, seeds: int, device: torch.device) -> float:
    runs = planned("bcq", "HalfCheetah-v5", "random", {"hidden": [128, 128]}, seeds, dataset_steps=steps)
    with paced(assemble(runs, device), "off") as iterate:
        iterate(2)
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
