"""Whether a saved state is all that a task's next steps depend on. A true value is wrong otherwise.

A reset may also change MuJoCo's model, as Adroit's does, and an env or a wrapper may keep state of its own.
"""

from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from tensordict import TensorDictBase

from offpath_bench.tasks.catalog import Task, make_gym_env
from offpath_bench.tasks.simulators import is_batched
from offpath_bench.tasks.states import STATE_KEY, restore, state_of

PROBED_EPISODES = 3
MAX_PROBED_STEPS = 1000
STARTS_PER_EPISODE = 8
# The first reward after a restore may be off by this share of the largest one. Ant's and Humanoid's is,
# since it reads positions that a step leaves stale.
FIRST_REWARD_SLACK = 0.05
TOLERANCE = 1e-5


class _Step(NamedTuple):
    state: Any
    action: Any
    observation: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


def replays(task: Task, pairs: TensorDictBase, max_reward: float) -> bool:
    """Whether restoring repeats the task's random steps, and the outcomes of these stored ones."""
    if is_batched(task):
        return True
    if not _replays_random_steps(replace(task, instance=0)):
        return False
    # The data may reach what random actions do not, such as a later stage of the task.
    keys = (STATE_KEY, "action", ("next", "reward"), ("next", "terminated"))
    with closing(make_gym_env(task)) as env:
        for state, action, reward, terminated in zip(
            *(pairs[key].cpu().numpy() for key in keys), strict=True
        ):
            env.reset(seed=0)
            restore(env, state)
            again = _take(env, task.for_env(action) if action.ndim else int(action))
            if not _has_outcome(again, reward.item(), terminated.item(), FIRST_REWARD_SLACK * max_reward):
                return False
    return True


@cache
def _replays_random_steps(task: Task) -> bool:
    """Two steps from several points of each episode, taken again after another reset."""
    with closing(make_gym_env(task)) as env, closing(make_gym_env(task)) as other:
        episodes = [_random_episode(env, seed) for seed in range(PROBED_EPISODES)]
        slack = FIRST_REWARD_SLACK * max(abs(step.reward) for steps in episodes for step in steps)
        for seed, steps in enumerate(episodes, PROBED_EPISODES):
            for start in np.linspace(0, len(steps) - 1, STARTS_PER_EPISODE, dtype=int):
                other.reset(seed=seed)
                restore(other, steps[start].state)
                for step, allowed in zip(steps[start : start + 2], (slack, 0.0), strict=False):
                    again = _take(other, step.action)
                    is_seen_again = np.allclose(again.observation, step.observation, TOLERANCE, TOLERANCE)
                    if not (is_seen_again and _has_outcome(again, step.reward, step.terminated, allowed)):
                        return False
    return True


def _random_episode(env: gym.Env[Any, Any], seed: int) -> list[_Step]:
    space = deepcopy(env.action_space)
    space.seed(seed)
    env.reset(seed=seed)
    steps = [_take(env, space.sample())]
    while not (steps[-1].terminated or steps[-1].truncated or len(steps) == MAX_PROBED_STEPS):
        steps.append(_take(env, space.sample()))
    return steps


def _take(env: gym.Env[Any, Any], action: Any) -> _Step:
    state = state_of(env)
    seen, reward, terminated, truncated, _ = env.step(action)
    return _Step(state, action, np.array(seen, float), float(reward), bool(terminated), bool(truncated))


def _has_outcome(step: _Step, reward: float, terminated: bool, slack: float) -> bool:
    return step.terminated == terminated and abs(step.reward - reward) <= slack + TOLERANCE * (
        1 + abs(reward)
    )
