"""Which runs train together. It depends on the matrix and the device: never on workers or finished runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from offpath_bench.algorithms.registry import find_algorithm
from offpath_bench.matrix.costs import member_bytes, run_seconds, size
from offpath_bench.runs.run import Run
from offpath_bench.support.devices import WORKERS_PER_GPU
from offpath_bench.support.files import digest
from offpath_bench.training.method import COMPILED_FROM

Runs = list[Run]

LARGEST = 32
ON_A_CPU = 8
# A core is full with one such run, so that a population would only keep the other cores idle.
FILLS_A_CORE = 20_000_000
# Uncompiled, a population saves little but its start, so a longer one is better spread over the cores.
UNCOMPILED_SECONDS = 90
# The rest of a GPU's memory is for datasets and for torch itself.
MEMORY_SHARE = 0.5
FIRST_RELEASE_ON_A_GPU = 8


def families(runs: Iterable[Run]) -> list[Runs]:
    """The largest populations that any device takes. A shard has whole ones."""
    return _packed(runs, _shape, lambda run: run.seeds_together or LARGEST)


def populations(family: Runs, gpu_bytes: float | None) -> list[Runs]:
    """On a GPU with so much memory, or on a CPU."""
    first = family[0]
    if first.seeds_together:
        return [family]
    if gpu_bytes is not None:
        fitting = MEMORY_SHARE * gpu_bytes / WORKERS_PER_GPU / member_bytes(first.cell.options)
        return _packed(family, lambda run: None, lambda run: max(int(min(fitting, LARGEST)), 1))
    limit = ON_A_CPU if size(first.cell.options) < FILLS_A_CORE else 1
    uncompiled = max(int(UNCOMPILED_SECONDS / (run_seconds(first) or 1)), 1)
    # Little is gained across regimes, and `--only` would have to make the others' datasets.
    return [
        part
        for pack in _packed(family, lambda run: run.cell.regime, lambda run: limit)
        for part in _parts(pack, limit if first.cell.updates * len(pack) >= COMPILED_FROM else uncompiled)
    ]


def first_release_groups(runs: Runs, on_gpu: bool) -> Iterator[Runs]:
    """The seeds that may share a checkpoint of format version 1."""
    for cell in _grouped(runs, lambda run: run.cell.id):
        count = cell[0].seeds_together or (FIRST_RELEASE_ON_A_GPU if on_gpu else 1)
        # A user's algorithm always trained alone.
        yield from (part for each in {count, 1} for part in _parts(cell, each))


def _shape(run: Run) -> Any:
    cell, algorithm = run.cell, find_algorithm(run.cell.algorithm)
    if run.skip_reason or not cell.dataset or not algorithm.has_fixed_shapes(run.task):
        return run.id
    shared = {name: value for name, value in cell.options.items() if name not in (algorithm.varying or ())}
    task, kind = replace(run.task, instance=0), type(cell.dataset)
    return cell.algorithm, task, kind, cell.updates, cell.measurement, digest(shared), run.seeds_together


def _packed(runs: Iterable[Run], key: Callable[[Run], Any], limit: Callable[[Run], int]) -> list[Runs]:
    """The seeds of a cell stay together where they fit."""
    packs: list[Runs] = []
    for alike in _grouped(runs, key):
        most, own = limit(alike[0]), list[Runs]()
        for _, cell in groupby(alike, lambda run: run.cell.id):
            for part in _parts(list(cell), most):
                if not own or len(own[-1]) + len(part) > most:
                    own.append([])
                own[-1] += part
        packs += own
    return packs


def _grouped(runs: Iterable[Run], key: Callable[[Run], Any]) -> Iterable[Runs]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups.values()


def _parts(runs: Runs, count: int) -> list[Runs]:
    return [runs[start : start + count] for start in range(0, len(runs), count)]
