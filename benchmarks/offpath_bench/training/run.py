"""One run, from its settings to its result."""

import time
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from offpath.data import check_dataset
from offpath_bench.algorithms.agent import Agent
from offpath_bench.datasets.store import read_dataset
from offpath_bench.envs import task_specs
from offpath_bench.episodes import greedy_returns
from offpath_bench.plan import Run
from offpath_bench.run_folder import Result, RunFolder
from offpath_bench.seeding import stream_seed
from offpath_bench.tasks import Task, find_task
from offpath_bench.training.health import LastFinitePolicy, runaway_value
from offpath_bench.training.policy import StandardizedPolicy, build
from offpath_bench.training.sources import CollectedEpisodes, CollectedSteps, Source, StoredSteps
from offpath_bench.training.update import update
from offpath_bench.weights import save_weights


def train(run: Run, folder: RunFolder, device_name: str, report: Callable[[float], None]) -> None:
    """Train, score and save. The run's dataset, if it has one, is in the cache already."""
    started, cell, device = time.perf_counter(), run.cell, torch.device(device_name)
    task = find_task(cell.task)
    folder.start(run)
    torch.manual_seed(stream_seed(run.seed, "weights"))
    agent, policy = build(cell.algorithm, task, cell.options, device)
    source, data_record = _source(run, task, agent, policy, device)
    torch.manual_seed(stream_seed(run.seed, "noise"))

    marks = {-(-cell.updates * point // cell.evaluations) for point in range(1, cell.evaluations + 1)}
    finite, curve = LastFinitePolicy(policy), []
    with closing(source.batches()) as batches:
        for done, batch in enumerate(batches, start=1):
            terms, problem = update(agent, batch), None
            if done % source.round_length == 0 or done == cell.updates:
                problem = finite.check(terms, done)
                report(done / cell.updates)
            if problem or done == cell.updates or (done in marks and finite.is_finite()):
                scores = _score(run, task, policy, device)
                curve.append({"updates": done, "env_steps": source.env_steps, **scores, **_means(terms)})
                folder.write_curve(curve)
            if problem or done == cell.updates:
                break

    # A run whose values run away is trained to the end like any other: it may yet recover.
    problem = problem or runaway_value(terms, task, cell.options, source.max_reward)
    save_weights(policy, folder.policy_path)
    result = Result(
        status="diverged" if problem else "ok",
        reason=problem,
        final_return=curve[-1]["return_mean"],
        updates_done=done,
        env_steps=source.env_steps,
        seconds=round(time.perf_counter() - started, 1),
        device=device_name,
        data_return=data_record.get("mean_return"),
        data_sha256=data_record.get("sha256"),
        version=version("offpath"),
    )
    folder.finish(result)


def _source(
    run: Run, task: Task, agent: Agent, policy: TensorDictModuleBase, device: torch.device
) -> tuple[Source, dict[str, Any]]:
    """The source of the batches, and the record of the dataset if there is one."""
    if run.cell.dataset is None:
        return (CollectedEpisodes if agent.samples == "paths" else CollectedSteps)(
            run, task, agent, device
        ), {}
    dataset = read_dataset(run.cell.dataset.folder)
    check_dataset(dataset.steps, task_specs(task)[1])
    steps = dataset.steps.to(device)
    if isinstance(policy, StandardizedPolicy) and run.cell.options["standardize_observations"]:
        steps = policy.fit(steps)
    return StoredSteps(run, task, agent, steps, device), dataset.record


def _score(run: Run, task: Task, policy: TensorDictModuleBase, device: torch.device) -> dict[str, float]:
    returns = greedy_returns(
        task, policy, run.cell.evaluation_episodes, stream_seed(run.seed, "evaluation"), device
    )
    return {"return_mean": returns.mean().item(), "return_std": returns.std(correction=0).item()}


def _means(terms: TensorDictBase) -> dict[str, float]:
    return {name: value.mean().item() for name, value in terms.items()}
