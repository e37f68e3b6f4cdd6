"""Weighted per-decision importance sampling (Precup et al. 2000), for discrete actions."""

import torch
from torch import Tensor

from offpath_bench.evaluation.evidence import Decisions
from offpath_bench.evaluation.horizon import Horizon

# Only wrong propensities come near it, and sums of weights stay finite.
MAX_LOG_WEIGHT = 300


def importance_weights(horizon: Horizon, policy: Decisions, propensities: Tensor) -> Tensor:
    """For each of the horizon's rows: Π π(a | s) / μ(a | s), over its episode up to and with itself."""
    evidence = horizon.evidence

    def running_sum(values: Tensor) -> Tensor:
        total = values.cumsum(0)
        return (total - (total - values)[evidence.starts][evidence.episodes])[horizon.rows]

    follows = running_sum((policy.now != evidence.actions).long()) == 0
    return follows * running_sum(-propensities.double().log()).clamp(max=MAX_LOG_WEIGHT).exp()


def importance_gains(weights: Tensor, horizon: Horizon, counts: Tensor) -> Tensor:
    rewards = horizon.evidence.rewards[horizon.rows]
    return horizon.mean_sum(rewards, counts, weights) - horizon.logger_values(counts)


def last_weights(weights: Tensor, horizon: Horizon) -> Tensor:
    """One for each episode."""
    return weights[torch.cat([horizon.ages[1:] == 0, torch.tensor([True])])]


def effective_sample_size(weights: Tensor) -> float:
    """(Σ w)² / Σ w²: about so many episodes are all that the weights use."""
    return (weights.sum().square() / weights.square().sum()).nan_to_num().item()
