"""A policy's value from the data's start states, without a simulator."""

from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath_bench.data.statistics import Statistics
from offpath_bench.evaluation.distance import far_share
from offpath_bench.evaluation.fqe import fit_values
from offpath_bench.evaluation.rollouts import Policy
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import greedy
from offpath_bench.support.workers import OnProgress
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.spaces import Actions
from offpath_bench.tasks.steps import episode_lengths, episode_starts, episode_sums

POLICY_ROWS = 1000
MAX_FAR_SHARE = 0.2
MAX_WEIGHT_CUT_OFF = 0.05
# Past this, a choice is told to Q by a random code, since a one-hot vector for every step would fill memory.
MAX_ONE_HOT = 64


@dataclass(frozen=True, kw_only=True)
class Estimate:
    gamma: float
    fqe_estimate: float
    data_discounted_return: float
    far_actions: float
    start_states: int
    warnings: list[str]


def estimate_value(
    steps: TensorDictBase,
    policy: Policy,
    task: Task,
    *,
    gamma: float,
    updates: int,
    seed: int,
    report: OnProgress,
) -> Estimate:
    """`steps` are whole episodes laid end to end, with raw observations and any action masks."""
    assert task.spaces is not None
    actions, statistics = task.spaces.actions, Statistics.of(steps["observation"])
    starts, lengths = episode_starts(steps), episode_lengths(steps)
    rewards, terminated = (steps["next", key].flatten() for key in ("reward", "terminated"))

    def states(rows: TensorDictBase) -> Tensor:
        return (rows["observation"] - statistics.mean) / statistics.std

    @torch.no_grad()
    def chosen(rows: TensorDictBase) -> Tensor:
        parts = []
        for part in rows.select("observation", "action_mask", strict=False).split(POLICY_ROWS):
            parts.append(policy(part)["action"])
            report(0.0)
        return _encoded(torch.cat(parts), actions)

    with greedy(stream_seed(seed, "fqe")):
        stored, following, first = _encoded(steps["action"], actions), steps["next"], steps[starts]
        next_pairs = torch.hstack([states(following), chosen(following)])
        visited = states(steps)
        pairs = torch.hstack([visited, stored])
        values = fit_values(pairs, next_pairs, rewards, terminated, gamma, updates, report)
        estimate = torch.cat(
            [values(torch.hstack([states(each), chosen(each)])) for each in first.split(POLICY_ROWS)]
        )
        far = far_share(visited, stored, lambda rows: chosen(steps[rows]))
    ages = torch.arange(len(steps)) - starts.repeat_interleave(lengths)
    cut_off = (gamma ** lengths.double() * ~terminated[starts + lengths - 1]).mean().item()
    return Estimate(
        gamma=gamma,
        fqe_estimate=estimate.mean().item(),
        data_discounted_return=episode_sums(steps, rewards * gamma ** ages.double()).mean().item(),
        far_actions=far,
        start_states=len(starts),
        warnings=_warnings(far, cut_off),
    )


def _encoded(action: Tensor, space: Actions) -> Tensor:
    if space.choices and space.choices <= MAX_ONE_HOT:
        return torch.eye(space.choices)[action]
    if space.choices:
        return torch.randn(space.choices, MAX_ONE_HOT, generator=torch.Generator().manual_seed(0))[action]
    low, high = torch.tensor(space.low), torch.tensor(space.high)
    return 2 * (action - low) / (high - low) - 1


def _warnings(far: float, cut_off: float) -> list[str]:
    found = []
    if far > MAX_FAR_SHARE:
        found.append(
            f"in {far:.0%} of the states, the policy's action lies far from the data's. "
            "The data says little of what follows, so do not trust the estimate"
        )
    if cut_off > MAX_WEIGHT_CUT_OFF:
        found.append(
            f"the data's episodes are cut off with {cut_off:.0%} of the discount's weight left. "
            "The estimate counts the steps past a cut, and the data's return cannot"
        )
    return found
