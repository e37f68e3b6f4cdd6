"""Which runs train together. Finished runs and workers have no bearing on it."""

from collections import defaultdict

from offpath_bench.matrix.plan import Run

TOGETHER_ON_A_GPU = 8


def groups(runs: list[Run], on_gpu: bool) -> list[list[Run]]:
    by_cell = defaultdict(list)
    for run in runs:
        by_cell[run.cell.id].append(run)
    found = []
    for seeds in by_cell.values():
        first, size = seeds[0], 1
        if first.is_static and first.cell.dataset:
            size = first.seeds_together or (TOGETHER_ON_A_GPU if on_gpu else 1)
        found += [seeds[start : start + size] for start in range(0, len(seeds), size)]
    return found
