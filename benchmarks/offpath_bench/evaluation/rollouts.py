"""Whole episodes of a fixed policy, for scores, true values and datasets.

Episodes are played in waves, each to its end, so that short ones are not over-represented. Gymnasium's
envs are stepped directly: with nothing to train, a collector would cost several times the simulation.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count, islice
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.envs import ExplorationType, set_exploration_type

from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.catalog import Task, make_gym_env
from offpath_bench.tasks.envs import make_env
from offpath_bench.tasks.states import STATE_KEY, observe, restore
from offpath_bench.tasks.steps import as_steps

Policy = Callable[[TensorDictBase], TensorDictBase]

SCORING_LEVEL = 30
MAX_WAVE = 100
CPU = torch.device("cpu")


def play(
    task: Task, policy: Policy, seed: int, wave: int, device: torch.device = CPU
) -> Generator[TensorDictBase, None, None]:
    """An endless stream of episodes on the CPU, `wave` of them simulated together."""
    if task.from_pcl_paper:
        env = make_env(task, policy, wave, seed, device, SCORING_LEVEL)
        observed = list(env.base_env.observation_spec.keys())
        kept = [*observed, "action", *(("next", key) for key in [*observed, "reward", *env.done_keys])]
        while True:
            with torch.no_grad():
                rows = env.rollout(task.time_limit, policy, break_when_all_done=True).select(*kept).cpu()
            lengths = rows["next", "done"].squeeze(-1).int().argmax(-1) + 1
            yield from (row[:length] for row, length in zip(rows, lengths.tolist(), strict=True))
    with ExitStack() as stack:
        envs = [stack.enter_context(make_gym_env(task)) for _ in range(wave)]
        for first in count(0, wave):
            yield from _play_wave(envs, policy, [stream_seed(seed, first + i) for i in range(wave)], device)


def greedy_returns(
    task: Task, policy: Policy, episodes: int, seed: int, gamma: float | torch.Tensor = 1.0
) -> torch.Tensor:
    """The returns of episodes without exploration: [episodes], or [episodes, n] for discounts of [n, 1]."""
    with greedy(seed), closing(play(task, policy, seed, min(episodes, MAX_WAVE))) as stream:
        return torch.stack([_return(episode, gamma) for episode in islice(stream, episodes)])


def true_values(
    task: Task, policy: Policy, pairs: TensorDictBase, gamma: float, steps: int, seed: int
) -> torch.Tensor:
    """The discounted return of taking each stored action in its stored state, and then following `policy`.

    The task's own time limit gives way to `steps`, since a critic bootstraps through it.
    """
    values = []
    with greedy(seed), ExitStack() as stack:
        limited = replace(task, time_limit=steps)
        envs = [stack.enter_context(make_gym_env(limited)) for _ in range(min(len(pairs), MAX_WAVE))]
        for starts in pairs.cpu().split(MAX_WAVE):
            for episode in _play_wave(envs[: len(starts)], policy, [seed] * len(starts), CPU, starts):
                values.append(_return(episode, gamma))
    return torch.stack(values)


@contextmanager
def greedy(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """No exploration, and a random stream apart from training's."""
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        set_exploration_type(ExplorationType.DETERMINISTIC),
    ):
        torch.default_generator.manual_seed(seed)
        yield


def _return(episode: TensorDictBase, gamma: float | torch.Tensor) -> torch.Tensor:
    rewards = episode["next", "reward"].double().flatten()
    return (rewards * gamma ** torch.arange(len(rewards), dtype=torch.float64)).sum(-1)


def _play_wave(
    envs: list[gym.Env[Any, Any]],
    policy: Policy,
    seeds: list[int],
    device: torch.device,
    starts: TensorDictBase | None = None,
) -> Iterator[TensorDictBase]:
    """One episode in each env. `starts` gives each its first state and action."""
    seen = [[observe(env, env.reset(seed=seed)[0])] for env, seed in zip(envs, seeds, strict=True)]
    outcomes: list[list[tuple[Any, float, bool, bool]]] = [[] for _ in envs]
    playing = list(range(len(envs)))
    discrete = isinstance(envs[0].action_space, gym.spaces.Discrete)
    while playing:
        if starts is None:
            latest = torch.from_numpy(np.stack([seen[i][-1]["observation"] for i in playing])).to(device)
            with torch.no_grad():
                actions = policy(TensorDict(observation=latest, batch_size=len(playing)))["action"]
        else:
            for env, state in zip(envs, starts[STATE_KEY].numpy(), strict=True):
                restore(env, state)
            actions, starts = starts["action"], None
        for i, action in zip(playing, actions.cpu().numpy(), strict=True):
            observation, reward, terminated, truncated, _ = envs[i].step(int(action) if discrete else action)
            seen[i].append(observe(envs[i], observation))
            outcomes[i].append((action, float(reward), bool(terminated), bool(truncated)))
        playing = [i for i in playing if not any(outcomes[i][-1][2:])]
    for rows, outcome in zip(seen, outcomes, strict=True):
        observations = TensorDict({key: np.stack([row[key] for row in rows]) for key in rows[0]}, len(rows))
        yield as_steps(observations, *(np.array(column) for column in zip(*outcome, strict=True)))
