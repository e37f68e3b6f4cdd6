"""Whole episodes of a fixed policy.

Episodes are played in waves, each to its end, so that short ones are not over-represented. The simulators
are stepped directly: with nothing to train, a collector would cost several times the simulation.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import CPU
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.envs import as_taken, make_env
from offpath_bench.tasks.simulators import Outcome, Simulators, make_simulators
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.tasks.steps import as_steps

Policy = Callable[[TensorDictBase], TensorDictBase]
# From the float32 observations of the running episodes, and their ascending indices, to their actions.
# The first two are on the CPU.
Act = Callable[[Tensor, Tensor], Tensor]

SCORING_LEVEL = 30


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
    with closing(make_simulators(task, wave)) as simulators:
        for first in count(0, wave):
            seeds = [stream_seed(seed, first + i) for i in range(wave)]
            for episode in _episodes(simulators, as_act(policy, device), seeds):
                yield episode.set("action", as_taken(task, episode["action"]))


def as_act(policy: Policy, device: torch.device = CPU) -> Act:
    def act(observations: Tensor, ids: Tensor) -> Tensor:
        return policy(policy_input(policy, observations.to(device)))["action"]

    return act


def policy_input(policy: Policy, observations: Tensor) -> TensorDictBase:
    """The observations of a policy with a `mask_size` end with its action mask."""
    if size := getattr(policy, "mask_size", 0):
        parts = {"observation": observations[:, :-size], "action_mask": observations[:, -size:] > 0}
        return TensorDict(parts, len(observations))
    return TensorDict(observation=observations, batch_size=len(observations))


@torch.no_grad()
def run_to_the_end(
    simulators: Simulators, act: Act, observations: np.ndarray, actions: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, Outcome]]:
    """The ids, actions and outcome of each step of the envs that are still running. `actions` come first."""
    ids = np.arange(len(observations))
    while len(ids):
        if actions is None:
            actions = act(torch.from_numpy(observations), torch.from_numpy(ids)).numpy(force=True)
        outcome = simulators.step(ids, actions)
        yield ids, actions, outcome
        running = ~(outcome.terminated | outcome.truncated)
        ids, observations, actions = ids[running], outcome.observations[running], None


def _episodes(simulators: Simulators, act: Act, seeds: Sequence[int]) -> Iterator[TensorDictBase]:
    first, everyone = simulators.reset(seeds), np.arange(len(seeds))
    # With copies, since a policy may write to its input or use its output again.
    seen, taken = [(everyone, first.copy(), simulators.states(everyone))], []
    for ids, actions, (observations, *results) in run_to_the_end(simulators, act, first):
        seen.append((ids, observations, simulators.states(ids)))
        taken.append((ids, actions.copy(), *results))
    for visits, columns in zip(_by_episode(seen), _by_episode(taken), strict=True):
        named = dict(zip(("observation", STATE_KEY), visits, strict=False))
        yield as_steps(TensorDict(named, len(visits[0])), *columns)


def _by_episode(records: Sequence[tuple[Any, ...]]) -> Iterator[list[np.ndarray]]:
    """Each episode's rows of the columns in each step's (ids, *columns). A column of None is left out."""
    ids, *columns = (np.concatenate(each) for each in zip(*records, strict=True) if each[0] is not None)
    for episode in range(ids.max() + 1):
        rows = np.flatnonzero(ids == episode)
        yield [column[rows] for column in columns]
