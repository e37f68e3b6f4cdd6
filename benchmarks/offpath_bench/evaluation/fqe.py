"""Fitted Q evaluation (Le et al. 2019): Q(s, a) is regressed to r + γ Q(s′, π(s′)) on the stored steps."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from offpath.modules.dense import Dense
from offpath_bench.algorithms.builders import Annealing, adam
from offpath_bench.support.workers import OnProgress

HIDDEN = 128
BATCH_SIZE = 256
LEARNING_RATE = 2e-3
# The target network follows fast enough for values to back up over this many times 1 / (1 − γ) steps.
HORIZONS = 10


def fit_values(
    pairs: Tensor,
    following: Tensor,
    rewards: Tensor,
    terminated: Tensor,
    gamma: float,
    updates: int,
    report: OnProgress,
) -> Callable[[Tensor], Tensor]:
    """Q of the policy. `pairs` are states with their stored actions; `following` next states with its own.

    A step that is cut off is bootstrapped like any other.
    """
    horizon = 1 / (1 - gamma)
    # The network's output is in units between a reward's and a return's.
    unit = (rewards.square().mean().sqrt().item() or 1.0) * horizon**0.5
    rewards, discounts = rewards / unit, gamma * ~terminated
    # No return lies outside these, which keeps a runaway in check.
    low, high = horizon * min(rewards.min().item(), 0), horizon * max(rewards.max().item(), 0)
    network = _network(pairs.shape[1])
    target, optimizer = deepcopy(network).requires_grad_(False), adam(network.parameters(), LEARNING_RATE)
    annealing, rate = Annealing(optimizer, updates), min(HORIZONS * horizon / updates, 1)
    weights, lagged = ([weight.detach() for weight in each.parameters()] for each in (network, target))
    for update in range(updates):
        rows = torch.randint(len(pairs), (BATCH_SIZE,))
        wanted = rewards[rows] + discounts[rows] * target(following[rows]).clamp(low, high)
        optimizer.zero_grad()
        nn.functional.mse_loss(network(pairs[rows]), wanted).backward()
        optimizer.step()
        annealing.step()
        torch._foreach_lerp_(lagged, weights, rate)
        report(update / updates)
    network.requires_grad_(False)
    return lambda queries: unit * network(queries).clamp(low, high)


def _network(inputs: int) -> nn.Module:
    """Layer normalisation bounds Q on actions far from the data's."""
    layers = [
        layer
        for size in (inputs, HIDDEN)
        for layer in (Dense(size, HIDDEN, relu=False), nn.LayerNorm(HIDDEN), nn.ReLU())
    ]
    return nn.Sequential(*layers, nn.Linear(HIDDEN, 1), nn.Flatten(0))
