"""A policy's value from the data's start states, with no horizon and no interval."""

from dataclasses import dataclass, replace

import torch
from tensordict import TensorDictBase

from offpath_bench.data.logs.images import Images
from offpath_bench.data.logs.tensors import as_logged_steps
from offpath_bench.evaluation.distance import Neighbours, sampled
from offpath_bench.evaluation.estimators.fqe import endless_value
from offpath_bench.evaluation.evidence import Evidence, deciding
from offpath_bench.evaluation.rollouts import Policy
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import greedy
from offpath_bench.support.workers import OnProgress
from offpath_bench.tasks.catalog import Task

MAX_FAR_SHARE = 0.2
MAX_WEIGHT_CUT_OFF = 0.05


@dataclass(frozen=True, kw_only=True)
class Estimate:
    gamma: float
    # None at a discount of 1, where a value with no horizon need not exist.
    fqe_estimate: float | None
    data_discounted_return: float
    far_actions: float
    start_states: int
    warnings: list[str]


def estimate_value(
    steps: TensorDictBase,
    policy: Policy,
    task: Task,
    *,
    images: Images | None = None,
    gamma: float,
    updates: int,
    seed: int,
    report: OnProgress,
) -> Estimate:
    """`steps` are whole episodes laid end to end, with raw observations and any action masks."""
    assert task.spaces is not None
    evidence = Evidence(replace(as_logged_steps(steps), images=images or {}), task.spaces.actions)
    with greedy(stream_seed(seed, "fqe")):
        decisions = evidence.ask(deciding(policy, evidence.steps.images, report))
        value = endless_value(evidence, decisions, gamma, updates, report) if gamma < 1 else None
        far = (
            Neighbours(evidence, sampled(torch.arange(len(evidence))))
            .are_far(decisions.now)
            .double()
            .mean()
            .item()
        )
    lengths = evidence.lengths.double()
    cut_off = (gamma**lengths * evidence.is_cut).mean().item() if gamma < 1 else 0
    return Estimate(
        gamma=gamma,
        fqe_estimate=value,
        data_discounted_return=(evidence.rewards @ gamma ** evidence.ages.double()).item() / len(lengths),
        far_actions=far,
        start_states=len(lengths),
        warnings=_warnings(far, cut_off),
    )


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
            "fqe_estimate counts the steps past a cut, and data_discounted_return cannot"
        )
    return found
