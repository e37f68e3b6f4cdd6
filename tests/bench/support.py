"""Matrices and single runs for the harness's tests."""

import json

import torch

from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.datasets.make import ensure_dataset
from offpath_bench.matrix import Matrix
from offpath_bench.plan import plan_runs
from offpath_bench.run_folder import RunFolder
from offpath_bench.training.learner import Learner
from offpath_bench.training.run import train

AIM, RAISES, DIES, PIXELS, LAKE = (
    f"tests.bench.toy_tasks:{name}-v0" for name in ("Aim", "Raises", "Dies", "Pixels", "Lake")
)
SMALL = {"hidden": [16], "batch_size": 8}


def small(algorithm):
    return SMALL | (
        {"random_steps": 15} if "random_steps" in ALGORITHMS[algorithm].options.model_fields else {}
    )


def grid(algorithms, tasks, regimes, options=SMALL, **settings):
    algorithms, tasks, regimes = (each.split() for each in (algorithms, tasks, regimes))
    defaults = {"updates": 20, "dataset_steps": 200, "evaluations": 2, "evaluation_episodes": 3}
    defaults |= {"value_pairs": 2, "value_steps": 10}
    axes = {"algorithms": algorithms, "tasks": tasks, "regimes": regimes}
    return {**axes, **defaults, **settings, "options": dict.fromkeys(algorithms, options)}


def write_matrix(path, *grids, name="test", seeds=(0,)):
    lines = [f"name = {json.dumps(name)}", f"seeds = {list(seeds)}"]
    for each in grids:
        lines += [
            "[[grid]]",
            *(f"{key} = {json.dumps(value)}" for key, value in each.items() if key != "options"),
        ]
        for algorithm, options in each["options"].items():
            lines += [
                f'[grid.options."{algorithm}"]',
                *(f"{key} = {json.dumps(value)}" for key, value in options.items()),
            ]
    path.write_text("\n".join(lines))
    return path


def planned(*grids, name="test", seeds=(0,)):
    return plan_runs(Matrix.model_validate({"name": name, "seeds": list(seeds), "grid": list(grids)}))


def prepared(one_grid, seed):
    (run,) = planned(one_grid, seeds=[seed])
    assert run.skip_reason is None
    if run.cell.dataset:
        ensure_dataset(run.cell.dataset, lambda share: None)
    return run


def learner_of(one_grid, seed=0):
    return Learner(prepared(one_grid, seed), torch.device("cpu"))


def trained(out, one_grid, seed=0, device="cpu"):
    """The folder of the grid's only run, trained in this process."""
    run = prepared(one_grid, seed)
    folder = RunFolder.of(run, out)
    train(run, folder, device, lambda share: None)
    return folder
