"""Logs with action masks or an encoding, and runs on them."""

from dataclasses import replace

import numpy as np

from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.matrix.single_run import plan_run
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.train import train
from offpath_bench.tasks.catalog import NO_TASK
from offpath_bench.tasks.spaces import Actions, Spaces
from tests.bench.logs.samples import read, table
from tests.bench.support import CPU, NEVER, SMALL, quiet

DISCRETE = [name for name, each in ALGORITHMS.items() if each.offline and "discrete" in each.paper]


def logs_of(steps, actions, **facts):
    width, masks = steps.observations.shape[1], steps.action_masks
    usual = {
        "observation_names": [f"obs_{each}" for each in range(width)],
        "action_names": ["action"],
        "mask_names": [] if masks is None else [f"may_{each}" for each in range(masks.shape[1])],
        "warnings": [],
    }
    return replace(read(table()), steps=steps, spaces=Spaces(width, actions), **usual | facts)


def random_logs(width=3, choices=4, masked=True, **facts):
    """Episodes of five steps, every other one cut off. With masks, the last action is never allowed."""
    generator, rows = np.random.default_rng(0), np.arange(100)
    observations = generator.normal(size=(101, width)).astype(np.float32)
    actions, masks = generator.integers(choices - 1, size=101), generator.random((101, choices)) < 0.5
    masks[np.arange(101), actions], masks[:, -1] = True, False
    steps = Steps(
        observations[:-1],
        actions[:-1],
        generator.normal(size=100).astype(np.float32),
        terminated=rows % 10 == 9,
        ends=rows % 5 == 4,
        next_observations=observations[1:],
    )
    if masked:
        steps = replace(steps, action_masks=masks[:-1], next_action_masks=masks[1:])
    return logs_of(steps, Actions(choices=choices), **facts)


def run_on(logs, out, algorithm, updates=2, task=NO_TASK, seed=0, **options):
    recipe = LogsRecipe.of(logs, __file__, Reading(), task)
    return RunFolder(out).start_with_data(
        plan_run(recipe, algorithm, SMALL | options, updates, seed), logs.steps
    )


def trained_on(logs, out, algorithm, **settings):
    train([run_on(logs, out, algorithm, **settings)], out, CPU, quiet, NEVER)
    return RunFolder(out)
