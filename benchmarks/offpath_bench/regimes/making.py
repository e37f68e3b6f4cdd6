"""Collecting a dataset, once."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from filelock import FileLock
from tensordict import TensorDictBase

from offpath.modules.dense import onednn_from
from offpath_bench.algorithms.blueprint import Blueprint
from offpath_bench.data.store import is_intact, read_record, write_episodes, write_record
from offpath_bench.evaluation.curve import Curve, Record
from offpath_bench.evaluation.settings import Measurement
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.regimes.experts.network import planned_expert
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.versions import versions
from offpath_bench.support.workers import OnProgress
from offpath_bench.tasks.behaviour import BehaviourPolicy
from offpath_bench.tasks.catalog import Task, find_task
from offpath_bench.tasks.envs import task_specs
from offpath_bench.tasks.episodes import CPU, play
from offpath_bench.tasks.steps import episode_lengths, episode_sums
from offpath_bench.training.checkpoints import Checkpoints
from offpath_bench.training.collected_steps import CollectedSteps
from offpath_bench.training.fit import fit
from offpath_bench.training.reporting import Progress

WAVE = 16
ONEDNN_MULTIPLICATIONS = 4_000_000
# The BCQ paper's interval between evaluations, which holds up to its million steps.
EVALUATION_STEPS = 5000
MAX_EVALUATIONS = 200

# What the dataset's record says of its episodes. It is complete once the last has been yielded.
Facts = dict[str, Any]
Episodes = Iterator[TensorDictBase]


def ensure_dataset(recipe: DatasetRecipe, report: OnProgress, checkpoint_seconds: float) -> None:
    """Make the dataset unless an intact one is in the cache. Another process that needs it waits."""
    folder = recipe.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if is_intact(folder):
            _warn_of_another_simulator(folder)
            return
        task = replace(find_task(recipe.task), instance=recipe.seed)
        checkpoints = Checkpoints(folder.with_name(f".{folder.name}.checkpoints"), checkpoint_seconds)
        facts: Facts = {}
        if recipe.behaviour is None:
            episodes = _collect(recipe, task, report, facts)
        else:
            episodes = _train_ddpg(recipe, task, report, checkpoints, facts)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        write_episodes(folder, task, episodes)
        write_record(folder, recipe.name, {"recipe": asdict(recipe), **facts, "versions": versions()})
        checkpoints.clear()


def _warn_of_another_simulator(folder: Path) -> None:
    then, now = read_record(folder)["versions"], versions()
    for name in ("gymnasium", "mujoco"):
        if then[name] != now[name]:
            warnings.warn(
                f"{folder} was made with {name} {then[name]}, and policies are scored with {now[name]}. "
                "Delete it to have it made again.",
                stacklevel=1,
            )


def _collect(recipe: DatasetRecipe, task: Task, report: OnProgress, facts: Facts) -> Episodes:
    """Exactly `recipe.steps` steps, and the mean return of their episodes, the last one taken whole."""
    mixture = REGIMES[recipe.regime].mixture
    assert mixture is not None
    expert = planned_expert(task, recipe.expert_sha256) if recipe.expert_sha256 else None
    policy = BehaviourPolicy(task_specs(task)[1], mixture, expert, task.rounding)
    torch.manual_seed(stream_seed(recipe.seed, "dataset noise"))
    returns, missing = [], recipe.steps
    with closing(play(task, policy, stream_seed(recipe.seed, "dataset env"), WAVE)) as stream:
        while missing > 0:
            episode = next(stream)
            ending = episode["next"]
            returns.append(ending["reward"].double().sum().item())
            if "truncated" not in ending:
                ending["truncated"] = torch.zeros_like(ending["done"])
            if len(episode) > missing:
                episode = episode[:missing]
                episode["next", "truncated"][-1] = True
            yield episode
            missing -= len(episode)
            report(1 - missing / recipe.steps)
    facts["mean_return"] = fmean(returns)


def _fused_product(
    rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, relu: bool
) -> torch.Tensor:
    """The operator behind the bytes of DDPG's datasets. The library avoids it, as private to torch."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "relu" if relu else "none", [], "")


def _train_ddpg(
    recipe: DatasetRecipe, task: Task, report: OnProgress, checkpoints: Checkpoints, facts: Facts
) -> Episodes:
    """The steps of a DDPG agent's training, in their order, and its learning curve."""
    assert recipe.behaviour is not None
    options, seed = recipe.behaviour["options"], stream_seed(recipe.seed, "behaviour")
    blueprint = Blueprint("ddpg", task, options, max(recipe.steps - options["random_steps"], 1))
    agent, policy = blueprint.build(seed, CPU)
    source, record = CollectedSteps(blueprint, agent, seed, CPU), Record(blueprint, seed, policy)
    # A grid's own would make another dataset for each way of measuring.
    measurement = Measurement(evaluations=min(-(-recipe.steps // EVALUATION_STEPS), MAX_EVALUATIONS))
    checkpoints.others["curve"] = curve = Curve([record], measurement, CPU, report)
    callbacks = [checkpoints, curve, Progress(report)]
    # A recipe keeps its bytes, and compiled code or another library's products would round differently.
    with onednn_from(ONEDNN_MULTIPLICATIONS, _fused_product):
        fit(agent, source, updates=blueprint.updates, callbacks=callbacks, seed=seed, compile="off")
    if len(source.buffer) < recipe.steps:
        raise FloatingPointError(f"the DDPG agent that collects the data diverged: {record.problem}")
    steps = source.buffer[: recipe.steps]
    ending = steps["next"]
    cut_off = not ending["done"][-1]
    ending["truncated"][-1] |= cut_off
    ending["done"][-1] = True
    episodes = steps.split(episode_lengths(steps).tolist())
    returns = episode_sums(steps, ending["reward"]).tolist()
    whole = returns[:-1] if cut_off and len(returns) > 1 else returns
    facts |= {"mean_return": fmean(whole), "behaviour_curve": record.points}
    return iter(episodes)
