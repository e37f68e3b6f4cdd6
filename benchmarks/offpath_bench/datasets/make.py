"""Collecting a dataset, once."""

import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from statistics import fmean

import torch
from filelock import FileLock
from tensordict import TensorDictBase

from offpath_bench.behaviour import BehaviourPolicy
from offpath_bench.datasets.recipe import DatasetRecipe
from offpath_bench.datasets.store import is_intact, write_dataset
from offpath_bench.envs import task_specs
from offpath_bench.episodes import play
from offpath_bench.errors import UserError
from offpath_bench.experts.catalog import find_expert
from offpath_bench.experts.network import load_expert
from offpath_bench.regimes import REGIMES
from offpath_bench.seeding import stream_seed
from offpath_bench.tasks import find_task
from offpath_bench.versions import versions

WAVE = 16


def ensure_dataset(recipe: DatasetRecipe, report: Callable[[float], None]) -> None:
    """Make the dataset unless an intact one is in the cache. Another process that needs it waits."""
    folder = recipe.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if is_intact(folder):
            return
        episodes, mean_return = _collect(recipe, report)
        # The record is written last, so a folder that a kill leaves behind is not intact.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        record = {"recipe": asdict(recipe), "mean_return": mean_return, "versions": versions()}
        write_dataset(folder, recipe.name, find_task(recipe.task), episodes, record)


def _collect(recipe: DatasetRecipe, report: Callable[[float], None]) -> tuple[list[TensorDictBase], float]:
    """Exactly `recipe.steps` steps, and the mean return of their episodes, the last one taken whole."""
    task, policy = find_task(recipe.task), _behaviour(recipe)
    torch.manual_seed(stream_seed(recipe.seed, "dataset noise"))
    episodes, returns, missing = [], [], recipe.steps
    with closing(play(task, policy, stream_seed(recipe.seed, "dataset env"), WAVE)) as stream:
        while missing > 0:
            whole = next(stream)
            returns.append(whole["next", "reward"].double().sum().item())
            episode = whole[:missing].clone()
            ending = episode["next"]
            ending["truncated"] = ending.get("truncated", torch.zeros_like(ending["done"]))
            ending["truncated"][-1] |= len(whole) > missing
            episodes.append(episode)
            missing -= len(episode)
            report(1 - missing / recipe.steps)
    return episodes, fmean(returns)


def _behaviour(recipe: DatasetRecipe) -> BehaviourPolicy:
    task, mixture = find_task(recipe.task), REGIMES[recipe.regime].mixture
    assert mixture is not None
    expert = None
    if mixture.needs_expert:
        files = find_expert(task.name)
        if files is None or files.record()["weights_sha256"] != recipe.expert_sha256:
            raise UserError(f"the expert for {task.name} has changed since this command started")
        expert = load_expert(task, files)
    return BehaviourPolicy(task_specs(task)[1], mixture, expert)
