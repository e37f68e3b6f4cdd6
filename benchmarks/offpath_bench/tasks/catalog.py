"""What a task is, as plain data that loads without torch."""

import logging
import warnings
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim

from offpath_bench.support.errors import UserError, unknown
from offpath_bench.tasks.action_masks import INFO_KEY, AppendedMask
from offpath_bench.tasks.rounding import Rounding
from offpath_bench.tasks.spaces import Actions, Spaces

# Without a limit, a greedy policy that walks in circles would never be scored.
FALLBACK_TIME_LIMIT = 1000
# The task of logs that have no simulator.
NO_TASK = "none"


@dataclass(frozen=True)
class References:
    """The returns at which a task's score is 0 and 100."""

    random: float
    expert: float
    source: str


# The first two are Gymnasium's tasks, by their actions; the others are the PCL paper's.
Kind = Literal["discrete", "continuous", "algorithmic", "tree"]


@dataclass(frozen=True)
class Task:
    name: str
    kind: Kind
    time_limit: int
    # The mean return at which the task counts as solved.
    threshold: float | None = None
    references: References | None = None
    unsupported: str | None = None
    # Of a task with vector observations.
    spaces: Spaces | None = None
    # The width of the action mask, if the policy takes one. The task's observations then end with it.
    mask_size: int = 0
    # Which tree, for a task that is drawn at random.
    instance: int = 0
    # Raise it when a built-in task's rules change: it is part of the ids of runs and datasets.
    revision: int = 1
    # Of a task whose actions are not float32.
    rounding: Rounding | None = None

    @property
    def from_pcl_paper(self) -> bool:
        return self.kind in ("algorithmic", "tree")

    @property
    def has_simulator(self) -> bool:
        return self.name != NO_TASK

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        """A policy's actions as the simulator takes them."""
        return self.rounding(actions) if self.rounding else actions


def unsimulated_task(spaces: Spaces, time_limit: int) -> Task:
    return Task(NO_TASK, "discrete" if spaces.actions.choices else "continuous", time_limit, spaces=spaces)


def _algorithmic(name: str, base: int, time_limit: int, threshold: float, mean_target: float) -> Task:
    # Guessing gets 1 / (base - 1) symbols right before its mistake costs 0.5.
    references = References(
        random=1 / (base - 1) - 0.5,
        expert=mean_target,
        source="derived for guessing and for the solver, at level 30",
    )
    return Task(name, "algorithmic", time_limit, threshold, references)


PCL_PAPER_TASKS = {
    task.name: task
    for task in (
        Task("SyntheticTree", "tree", 20, 18, References(0, 20, "the mean and the best walk, by design")),
        _algorithmic("Copy", 5, 69, 25, 31),
        _algorithmic("DuplicatedInput", 5, 53, 9, 46 / 3),
        _algorithmic("RepeatCopy", 5, 133, 75, 93),
        _algorithmic("Reverse", 2, 69, 25, 31),
        _algorithmic("ReversedAddition", 3, 69, 25, 31 + 1 / 2),
        _algorithmic("ReversedAddition3", 3, 101, 25, 31 + 5 / 6),
        _algorithmic("HardReversedAddition", 3, 69, 25, 31 + 1 / 2),
    )
}


@cache
def find_task(name: str) -> Task:
    if name in PCL_PAPER_TASKS:
        return PCL_PAPER_TASKS[name]
    # "module:Name-v0" is Gymnasium's spelling for a task that importing the module registers.
    if ":" not in name and name not in gym.registry:
        latest_first = sorted(gym.registry, reverse=True)
        versions = [known for known in latest_first if known.lower().startswith(f"{name.lower()}-v")]
        raise UserError(unknown("task", name, versions[:1] or [*PCL_PAPER_TASKS, *gym.registry]))
    try:
        with warnings.catch_warnings(action="ignore"):
            env = _make_plain_env(name)
    except Exception as error:
        raise UserError(f"Gymnasium cannot make {name!r}: {error}") from error
    with closing(env):
        assert env.spec is not None
        unsupported, actions = _why_unsupported(env), Actions.of(env.action_space)
        rounding = Rounding.of(env.action_space) if actions else None
        return Task(
            name,
            "discrete" if isinstance(env.action_space, Discrete) else "continuous",
            time_limit=env.spec.max_episode_steps or FALLBACK_TIME_LIMIT,
            threshold=env.spec.reward_threshold,
            unsupported=unsupported,
            spaces=Spaces(flatdim(env.observation_space), actions) if actions and not unsupported else None,
            # Runs and datasets of revision 1 handed such a task actions that it does not have.
            revision=2 if rounding else 1,
            rounding=rounding,
        )


def make_gym_env(task: Task) -> gym.Env[Any, Any]:
    """The task with a time limit and vector observations: discrete ones become one-hot."""
    env = _make_plain_env(task.name, max_episode_steps=task.time_limit)
    env = env if isinstance(env.observation_space, Box) else gym.wrappers.FlattenObservation(env)
    return AppendedMask(env, task.mask_size) if task.mask_size else env


def mask_warnings(task: Task) -> list[str]:
    """A warning if the policy takes action masks, and would be rolled out without any."""
    if not task.mask_size or not task.has_simulator:
        return []
    with warnings.catch_warnings(action="ignore"), closing(make_gym_env(task)) as env:
        if INFO_KEY in env.reset(seed=0)[1]:
            return []
    return [f'{task.name} gives no info["{INFO_KEY}"], so its rollouts allow every action, unlike the logs']


def _make_plain_env(name: str, max_episode_steps: int | None = None) -> gym.Env[Any, Any]:
    if name in gym.registry and "mujoco" in str(gym.registry[name].entry_point):
        import mujoco

        # MuJoCo's own handler appends to a log file in the working folder.
        mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)
    return gym.make(name, max_episode_steps=max_episode_steps)


def _why_unsupported(env: gym.Env[Any, Any]) -> str | None:
    observations = env.observation_space
    if not observations.is_np_flattenable or (isinstance(observations, Box) and len(observations.shape) != 1):
        return "its observations are neither vectors nor discrete"
    if Actions.of(env.action_space) is None:
        return "its actions are neither a bounded vector nor one choice counted from 0"
    return None
