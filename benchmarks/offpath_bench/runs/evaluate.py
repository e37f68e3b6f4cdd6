"""What `offpath evaluate` finds for the policy in a run's folder."""

from dataclasses import asdict, replace
from typing import Any

import torch
from tensordict import TensorDictBase

from offpath_bench.data.logs.provenance import Provenance
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.evaluation.estimate import estimate_value
from offpath_bench.evaluation.rollouts import Policy, greedy_returns
from offpath_bench.evaluation.settings import FQE
from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.assembly import load_dataset
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.run import with_masks_of
from offpath_bench.support.errors import UserError
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.workers import OnProgress
from offpath_bench.tasks.catalog import NO_TASK, Task, mask_warnings
from offpath_bench.training.method import CHECKPOINT_SECONDS


def estimated(folder: RunFolder, policy: Policy, fqe: FQE, seed: int, report: OnProgress) -> dict[str, Any]:
    run, task = folder.stored_run(), folder.stored_task()
    recipe = run.cell.dataset
    if recipe is None or task.from_pcl_paper:
        raise UserError(
            f"an estimate needs a dataset of vector observations, and {folder.path} has none. "
            f"Give --task {run.cell.task} for rollouts"
        )
    if isinstance(recipe, LogsRecipe) and not recipe.has_reward:
        raise UserError(
            f"the logs of {folder.path} have no reward, so there is no value to estimate. "
            "Give --task for rollouts"
        )
    has_steps = recipe.copy if isinstance(recipe, LogsRecipe) else recipe.folder.exists()
    # Reading or making the data again would import the module that the stored name gives.
    if ":" in run.cell.task and not has_steps:
        raise UserError(f"the data of {folder.path} is not at hand; give --task {run.cell.task} for rollouts")
    if isinstance(recipe, DatasetRecipe) and ":" not in run.cell.task:
        ensure_dataset(recipe, report, CHECKPOINT_SECONDS)
    steps = load_dataset(recipe).steps
    estimate = estimate_value(
        steps, policy, task, gamma=fqe.gamma, updates=fqe.updates, seed=seed, report=report
    )
    return {"method": "fqe", **asdict(estimate)}


def rolled_out(
    folder: RunFolder, policy: Policy, task: Task, episodes: int, gamma: float, seed: int
) -> dict[str, Any]:
    run, warnings = folder.stored_run(), []
    logs = run.cell.dataset
    provenance = logs.provenance if isinstance(logs, LogsRecipe) else Provenance()
    warnings += provenance.mismatches(task)
    own_tasks = (run.cell.task, provenance.collected.get("id"))
    if isinstance(logs, LogsRecipe) and logs.encoding and task.name not in own_tasks:
        raise UserError(
            f"the policy of {folder.path} was not trained for {task.name}, and it encodes the columns of "
            "its logs (categories, missing values or the actions' labels), so the task's numbers would "
            f"not mean the same to it. Train with --task {task.name}, or leave --task out for an estimate"
        )
    own, theirs = folder.stored_task().spaces, task.spaces
    if own is None or theirs is None:
        if task.name != run.cell.task:
            raise UserError(f"the policy of {folder.path} does not fit {task.name}")
        task = replace(task, instance=run.task.instance)
    elif not own.fits(theirs):
        raise UserError(f"the policy has {own}; {task.name} has {theirs}")
    elif own.actions.low:
        low, high = torch.tensor(theirs.actions.low), torch.tensor(theirs.actions.high)
        if (torch.tensor(own.actions.low) < low).any() or (torch.tensor(own.actions.high) > high).any():
            warnings.append(
                f"the policy's actions are {own.actions}, and are clipped to {task.name}'s bounds"
            )
            policy = _clipped(policy, low, high)
    if run.cell.task not in (NO_TASK, task.name):
        warnings.append(f"the policy was trained for {run.cell.task}")
    task = with_masks_of(logs, task)
    warnings += mask_warnings(task)
    discounts = torch.tensor([[1.0], [gamma]], dtype=torch.float64)
    returns, discounted = greedy_returns(task, policy, episodes, stream_seed(seed, "rollouts"), discounts).T
    return {
        "method": "rollouts",
        "task": task.name,
        "episodes": episodes,
        "mean_return": returns.mean().item(),
        "std_return": returns.std(correction=0).item(),
        "gamma": gamma,
        "discounted_return": discounted.mean().item(),
        "warnings": warnings,
    }


def _clipped(policy: Policy, low: torch.Tensor, high: torch.Tensor) -> Policy:
    def act(rows: TensorDictBase) -> TensorDictBase:
        return rows.set("action", policy(rows)["action"].clamp(low, high))

    return act
