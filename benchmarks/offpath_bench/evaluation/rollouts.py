"""The returns of a fixed policy, for scores and true values."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath.envs.player import play_episodes
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import CPU, greedy
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.envs import make_env
from offpath_bench.tasks.episodes import SCORING_LEVEL, Act, Policy, as_act, run_to_the_end
from offpath_bench.tasks.simulators import is_batched, make_simulators
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.tasks.steps import episode_lengths, episode_starts

# The most episodes at once. One on `mujoco.batch` is a row of numbers; a Gymnasium env can take megabytes.
BATCHED_WAVE = 4000
GYMNASIUM_WAVE = 500
PCL_PAPER_WAVE = 100


def returns(
    task: Task,
    act: Act,
    seeds: Sequence[int],
    *,
    gamma: float | Tensor = 1.0,
    starts: TensorDictBase | None = None,
    threads: int = 1,
) -> Tensor:
    """The float64 return of one episode of a Gymnasium task for each reset seed.

    `act` gets indices into `seeds`. `gamma` is broadcast against [episodes], so discounts of [n, 1] give
    [n, episodes]. `starts` holds each episode's first simulator state and action.
    """
    discounts = torch.as_tensor(gamma, dtype=torch.float64).cpu().numpy() * np.ones(len(seeds))
    sums, wave = np.zeros_like(discounts), BATCHED_WAVE if is_batched(task) else GYMNASIUM_WAVE
    with closing(make_simulators(task, min(len(seeds), wave), threads)) as simulators:
        for first in range(0, len(seeds), wave):
            observations, actions = simulators.reset(seeds[first : first + wave]), None
            if starts is not None:
                own = starts[first : first + wave].cpu()
                simulators.restore(own[STATE_KEY].numpy())
                actions = own["action"].numpy()
            steps = run_to_the_end(simulators, _shifted(act, first), observations, actions)
            for time, (ids, _, outcome) in enumerate(steps):
                rows = ids + first
                # Rounded as a dataset's rewards are.
                sums[..., rows] += discounts[..., rows] ** time * outcome.rewards.astype(np.float32)
    return torch.from_numpy(sums)


def greedy_returns(
    task: Task, policy: Policy, episodes: int, seed: int, gamma: float | Tensor = 1.0
) -> Tensor:
    """The returns of episodes without exploration: [episodes], or [episodes, n] for discounts of [n, 1]."""
    with greedy(seed):
        if task.from_pcl_paper:
            env = make_env(task, policy, min(episodes, PCL_PAPER_WAVE), seed, CPU, SCORING_LEVEL)
            waves = [play_episodes(env, policy) for _ in range(0, episodes, PCL_PAPER_WAVE)]
            return _discounted_sums(torch.cat(waves), gamma)[:episodes]
        seeds = [stream_seed(seed, episode) for episode in range(episodes)]
        return returns(task, as_act(policy), seeds, gamma=gamma).movedim(-1, 0)


def _shifted(act: Act, first: int) -> Act:
    return lambda observations, ids: act(observations, ids + first)


def _discounted_sums(steps: TensorDictBase, gamma: float | Tensor) -> Tensor:
    lengths = episode_lengths(steps)
    time = torch.arange(len(steps)) - episode_starts(steps).repeat_interleave(lengths)
    discounted = steps["next", "reward"].double().flatten() * gamma ** time.double()
    return torch.segment_reduce(discounted.movedim(-1, 0), "sum", lengths=lengths)
