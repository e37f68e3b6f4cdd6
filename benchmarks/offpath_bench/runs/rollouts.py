"""A run's measured return in a task."""

from dataclasses import replace
from typing import Any

import torch
from tensordict import TensorDictBase

from offpath_bench.data.logs.provenance import Provenance
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.evaluation.rollouts import Policy, greedy_returns
from offpath_bench.runs.contents import Contents
from offpath_bench.runs.run import with_masks_of
from offpath_bench.support.errors import UserError
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.catalog import NO_TASK, Task, mask_warnings


def rolled_out(contents: Contents, task: Task, episodes: int, gamma: float, seed: int) -> dict[str, Any]:
    run, policy, warnings = contents.run, contents.on_cpu().policy, []
    logs = run.cell.dataset
    provenance = logs.provenance if isinstance(logs, LogsRecipe) else Provenance()
    warnings += provenance.mismatches(task)
    own_tasks = (run.cell.task, provenance.collected.get("id"))
    if isinstance(logs, LogsRecipe) and logs.encoding and task.name not in own_tasks:
        raise UserError(
            f"the policy was not trained for {task.name}, and it encodes the columns of "
            "its logs (categories, missing values or the actions' labels), so the task's numbers would "
            f"not mean the same to it. Train with --task {task.name}, or leave --task out for an estimate"
        )
    own, theirs = contents.task.spaces, task.spaces
    if own is None or theirs is None:
        if task.name != run.cell.task:
            raise UserError(f"the policy for {run.cell.task} does not fit {task.name}")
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
