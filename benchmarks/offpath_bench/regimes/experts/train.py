"""Training an expert: PPO on each seed, the choice of the best checkpoint, and its measurement."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import torch

from offpath_bench.evaluation.rollouts import greedy_returns
from offpath_bench.regimes.catalog import IMPERFECT, UNIFORM
from offpath_bench.regimes.experts.catalog import FORMAT_VERSION, ExpertFiles, user_folder
from offpath_bench.regimes.experts.network import ExpertNetwork
from offpath_bench.regimes.experts.ppo import PPO, Recipe
from offpath_bench.support.files import checksum, digest, replacing, require_format, slug, write_json
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.versions import versions
from offpath_bench.support.weights import save_weights
from offpath_bench.tasks.behaviour import BehaviourPolicy
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.envs import task_specs

SELECTION_EPISODES = 10
MEASURED_EPISODES = 100


def train_expert(
    task: Task, recipe: Recipe, seeds: Sequence[int], files: ExpertFiles, report: Callable[[str], None]
) -> dict[str, Any]:
    """Train, or go on training, and write the expert's files. Returns its record."""
    candidates = [_best_checkpoint(task, recipe, seed, report) for seed in seeds]
    best = max(candidates, key=lambda candidate: candidate["return"])
    expert = ExpertNetwork(task, recipe.hidden)
    expert.load_state_dict(best["weights"])
    measured = _measure(task, expert)
    save_weights(expert.state_dict(), files.weights_path)
    record = {
        "task": task.name,
        "time_limit": task.time_limit,
        "weights_sha256": checksum(files.weights_path),
        "algorithm": "PPO",
        "recipe": asdict(recipe),
        "selection": {
            "method": f"the best seed and stage by the mean return of {SELECTION_EPISODES} episodes; "
            "`measured` uses other episodes",
            "seed": best["seed"],
            "steps": best["steps"],
            "best_return_by_seed": {each["seed"]: round(each["return"], 1) for each in candidates},
        },
        "measured": measured,
        "versions": versions(),
    }
    write_json(files.record_path, record, FORMAT_VERSION)
    return record


def _best_checkpoint(task: Task, recipe: Recipe, seed: int, report: Callable[[str], None]) -> dict[str, Any]:
    path = user_folder() / "training" / f"{slug(task.name)}-{digest([asdict(recipe), seed])}.pt"
    ppo = PPO(task, recipe, seed)
    stages_done = 0
    best: dict[str, Any] = {}
    if path.exists():
        state = torch.load(path, weights_only=True)
        require_format(path, state["format_version"], FORMAT_VERSION)
        ppo.load_state_dict(state["ppo"])
        stages_done, best = state["stages_done"], state["best"]
        report(f"seed {seed}: resuming after stage {stages_done} of {recipe.stages}")
    for stage in range(stages_done + 1, recipe.stages + 1):
        ppo.train_stage(stage - 1)
        returns = greedy_returns(task, ppo.expert.policy(), SELECTION_EPISODES, stream_seed(0, "selection"))
        mean, steps = returns.mean().item(), stage * recipe.steps_per_stage
        if not best or mean > best["return"]:
            best = {
                "seed": seed,
                "steps": steps,
                "return": mean,
                "weights": deepcopy(ppo.expert.state_dict()),
            }
        with replacing(path) as scratch:
            state = {"stages_done": stage, "ppo": ppo.state_dict(), "best": best}
            torch.save({"format_version": FORMAT_VERSION, **state}, scratch)
        report(f"seed {seed}: stage {stage} of {recipe.stages}, {steps:,} steps, return {mean:,.0f}")
    return best


def _measure(task: Task, expert: ExpertNetwork) -> dict[str, float]:
    _, action_spec = task_specs(task)
    own, imperfect, random = (
        greedy_returns(task, policy, MEASURED_EPISODES, stream_seed(0, "measurement"))
        for policy in (
            expert.policy(),
            BehaviourPolicy(action_spec, IMPERFECT, expert.policy(), task.rounding),
            BehaviourPolicy(action_spec, UNIFORM, rounding=task.rounding),
        )
    )
    return {
        "episodes": MEASURED_EPISODES,
        "return_mean": round(own.mean().item(), 1),
        "return_std": round(own.std().item(), 1),
        "imperfect_return": round(imperfect.mean().item(), 1),
        "random_return": round(random.mean().item(), 1),
    }
