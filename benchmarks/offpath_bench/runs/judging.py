"""On which episodes a policy is judged from logs, and what is found there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from tensordict import TensorDictBase

from offpath_bench.data.logs.dataset import Logs, Steps
from offpath_bench.data.logs.loaded import read_like
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.tensors import as_logged_steps, as_tensordict
from offpath_bench.data.logs.translation import as_frame, read_answers
from offpath_bench.evaluation.estimate import Estimate, estimate_value
from offpath_bench.evaluation.evidence import Decide, Evidence
from offpath_bench.evaluation.horizon import Horizon
from offpath_bench.evaluation.judgement import Judgement, judge
from offpath_bench.evaluation.seen import episodes_seen
from offpath_bench.evaluation.settings import Judging
from offpath_bench.evaluation.verdict import JudgedOn, Verdict, decide
from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.runs.assembly import load_dataset
from offpath_bench.runs.contents import Contents
from offpath_bench.support.errors import UserError
from offpath_bench.support.notices import notify
from offpath_bench.support.workers import OnProgress
from offpath_bench.tasks.catalog import NO_TASK
from offpath_bench.tasks.spaces import Actions
from offpath_bench.training.method import CHECKPOINT_SECONDS

NO_REWARD = "have no reward, so there is no value to estimate"


@dataclass(frozen=True)
class Hearing:
    """A policy, and the episodes that judge it."""

    decide: Decide
    steps: Steps
    space: Actions
    judged_on: JudgedOn

    def judged(self, settings: Judging, report: OnProgress) -> tuple[Judgement, Verdict]:
        horizon = Horizon(Evidence(self.steps, self.space), settings.gamma, settings.horizon)
        judgement = judge(horizon, self.decide, settings.updates, settings.seed, report)
        return judgement, decide(judgement, self.judged_on)


def deciding_of(contents: Contents, steps: Steps, seed: int) -> Decide:
    return lambda rows: torch.from_numpy(contents.actions(rows.numpy(), steps.images, seed))


def of_function(function: Callable[[pd.DataFrame], Any], logs: Logs) -> Hearing:
    def ask(rows: TensorDictBase) -> torch.Tensor:
        masks = rows["action_mask"].numpy() if "action_mask" in rows else None
        answers = function(as_frame(rows["observation"].numpy(), masks, logs, logs.steps.images))
        return torch.tensor(read_answers(answers, masks, logs, len(rows)))

    if not logs.has_reward:
        raise UserError(f"the logs {NO_REWARD}")
    return Hearing(ask, logs.steps, logs.spaces.actions, "logs")


def of_run(contents: Contents, source: Any, reading: Reading, seed: int, report: OnProgress) -> Hearing:
    """On `source`, or else on the run's own data. Episodes that it has not seen are preferred."""
    cell, spaces = contents.run.cell, contents.task.spaces
    if cell.dataset is None or spaces is None:
        raise UserError(
            f"an estimate needs a dataset of vector observations, and {contents.run.label} has none. "
            f"Give --task {cell.task} for rollouts"
        )
    if source is not None:
        steps, judged_on = _unseen(contents, source, reading)
    elif "held_out" in contents.extras:
        steps, judged_on = Steps.of_arrays(contents.extras["held_out"]), "held_out"
    else:
        steps, judged_on = _own_steps(contents, report), "training"
    return Hearing(deciding_of(contents, steps, seed), steps, spaces.actions, judged_on)


def endless_estimate(contents: Contents, steps: Steps, settings: Judging, report: OnProgress) -> Estimate:
    return estimate_value(
        as_tensordict(steps),
        contents.on_cpu().policy,
        contents.task,
        images=steps.images,
        report=report,
        **settings.model_dump(exclude={"horizon"}),
    )


def _unseen(contents: Contents, source: Any, reading: Reading) -> tuple[Steps, JudgedOn]:
    recipe = contents.recipe
    # A name in a stored file must not decide what is imported.
    task = NO_TASK if ":" in recipe.task else recipe.task
    read = read_like(recipe, source, reading, task, clones=False, clip=False)
    for warning in read.new_warnings:
        notify(warning)
    if not read.logs.has_reward:
        raise UserError(f"the logs {NO_REWARD}")
    steps = read.logs.steps
    if not (seen := contents.seen()):
        notify("the run's record of its episodes is gone, so it is unknown whether it has seen these")
        return steps, "logs"
    is_known, is_used = episodes_seen(seen, steps)
    if is_used.all():
        return steps, "training"
    if is_used.any() and not is_known.all():
        notify(f"{is_used.sum():,} of the {len(is_used):,} episodes shaped the policy, and are left out")
    return steps.of_episodes(np.flatnonzero(~is_used)), "held_out" if is_known.all() else "new"


def _own_steps(contents: Contents, report: OnProgress) -> Steps:
    cell, recipe = contents.run.cell, contents.run.cell.dataset
    if isinstance(recipe, LogsRecipe):
        if not recipe.has_reward:
            raise UserError(f"the run's logs {NO_REWARD}. Give --task for rollouts, or --logs with rewards")
        return contents.steps()
    assert recipe is not None
    if ":" not in cell.task:
        ensure_dataset(recipe, report, CHECKPOINT_SECONDS)
    elif not recipe.folder.exists():
        # Making it again would import the module that the stored name gives.
        raise UserError(f"the run's data is not at hand; give --task {cell.task} for rollouts")
    return as_logged_steps(load_dataset(recipe).steps)
