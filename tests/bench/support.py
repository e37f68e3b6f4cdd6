"""Matrices and single runs for the harness's tests."""

import json
import time

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from offpath_bench import Callback, fit
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.matrix.file import Matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.matrix.results.collect import collect_runs, plan_table
from offpath_bench.matrix.results.folder import write_results
from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.runs.assembly import assemble
from offpath_bench.runs.folder import Result, RunFolder
from offpath_bench.runs.train import train

AIM, RAISES, DIES, PIXELS, LAKE = (
    f"tests.bench.toy_tasks:{name}-v0" for name in ("Aim", "Raises", "Dies", "Pixels", "Lake")
)
CPU, NEVER = torch.device("cpu"), 1e9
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


def quiet(*arguments):
    pass


def prepared(one_grid, seed):
    (run,) = planned(one_grid, seeds=[seed])
    assert run.skip_reason is None
    if run.cell.dataset:
        ensure_dataset(run.cell.dataset, quiet, NEVER)
    return run


def members_of(one_grid, seeds=(0,), device="cpu"):
    """The agents, sources and records of all the grid's runs."""
    runs = planned(one_grid, seeds=seeds)
    for recipe in {run.cell.dataset for run in runs} - {None}:
        ensure_dataset(recipe, quiet, NEVER)
    return assemble(runs, torch.device(device))


def member_of(one_grid, seed=0):
    (member,) = members_of(one_grid, [seed])
    return member


def fitted(members, updates=None, **settings):
    agents, sources, seeds = zip(
        *((each.agent, each.source, each.record.seed) for each in members), strict=True
    )
    return fit(
        agents, sources, updates=updates or members[0].record.blueprint.updates, seed=seeds, **settings
    )


class EachUpdate(Callback):
    """Keeps what a function of the training gives after each update."""

    def __init__(self, look):
        self.look, self.seen = look, []

    def on_update(self, training):
        self.seen.append(self.look(training))


def batches(member):
    while True:
        yield from member.source.iteration()


def weights_of(module):
    return TensorDict.from_module(module).detach().cpu().clone().to_dict()


def trained(out, one_grid, seed=0, device="cpu"):
    """The folder of the grid's only run, trained in this process."""
    run = prepared(one_grid, seed)
    train([run], out, torch.device(device), quiet, NEVER)
    return RunFolder.of(run, out)


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def checkpoints_in(out):
    """Oldest first. A file that is still being written starts with a dot."""
    return sorted(out.glob("runs/*/checkpoints-*/[0-9]*.pt"))


def stored_numbers(out):
    """Every run's learning curve and final weights."""
    curves = {path.parent.name: path.read_text() for path in out.glob("runs/*/curve.csv")}
    assert curves
    return {
        name: (
            curve,
            {key: each.tobytes() for key, each in np.load(out / "runs" / name / "policy.npz").items()},
        )
        for name, curve in curves.items()
    }


def record(run, out, curve=(), **outcome):
    """A made-up result in the run's folder."""
    folder = RunFolder.of(run, out)
    folder.start(run)
    folder.write_curve(list(curve))
    folder.finish(Result(**{"status": "ok", "final_return": run.seed / 7} | outcome))
    return folder


def published(runs, out, whole=None):
    """`out` as `offpath run` leaves it, where `runs` are a part of the `whole` matrix."""
    write_results(collect_runs(runs, out, plan_table(whole or runs)), out)
    return out


# Each algorithm whose runs can form a population, with each kind of action that it takes.
STACKABLE = [
    (name, task)
    for name, algorithm in ALGORITHMS.items()
    for kind, task in {"continuous": AIM, "discrete": "CartPole-v1"}.items()
    if algorithm.offline and algorithm.varying is not None and kind in algorithm.paper
]
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
