"""Soft maxima."""

import math

import torch
from torch import Tensor


def soft_value(action_value: Tensor, temperature: float | Tensor) -> Tensor:
    """V = τ log Σ_a exp(Q_a / τ), over the last dimension. A Q of -inf marks a forbidden action.

    Examples:
        >>> soft_value(torch.tensor([1000.0, 0.0]), temperature=0.005)
        tensor(1000.)
    """
    # V is taken relative to the best Q, so that large values lose no precision at a small τ.
    best = action_value.detach().amax(-1, keepdim=True)
    return best.squeeze(-1) + temperature * torch.logsumexp((action_value - best) / temperature, dim=-1)


def soft_value_and_policy(action_value: Tensor, temperature: float | Tensor) -> tuple[Tensor, Tensor]:
    """V as above, and log π = (Q - V) / τ, from one log-softmax. Both are in float32 at least."""
    best, index = action_value.max(-1, keepdim=True)
    best = best.to(torch.promote_types(best.dtype, torch.float32))
    log_policy = ((action_value - best.detach()) / temperature).log_softmax(-1)
    return (best - temperature * log_policy.gather(-1, index)).squeeze(-1), log_policy


def kl_of_tilt(returns: Tensor, weight: float) -> Tensor:
    """KL(p ‖ uniform) over episodes for p_k ∝ exp(R_k / λ): how far Trust-PCL moves with weight λ.

    Examples:
        >>> kl_of_tilt(torch.tensor([0.0, 1000.0]), weight=1.0)  # all mass moves to one of two
        tensor(0.6931)
    """
    tilted = torch.softmax(returns / weight, dim=-1)
    return math.log(returns.shape[-1]) + torch.xlogy(tilted, tilted).sum(-1)
