"""Discounted sums along paths."""

import torch
from torch import Tensor


def path_returns(
    reward: Tensor,
    next_value: Tensor,
    linked: Tensor,
    gamma: float | Tensor,
    path_length: int,
    *,
    every_length: bool = False,
) -> Tensor:
    """The return of the path that starts at each step. Time is the last dimension.

        G_t = Σ_{j<n} γ^j reward_{t+j} + γ^n next_value_{t+n-1}

    The path has n = `path_length` steps, or ends earlier with the first step t whose `linked[t]` is false.
    The last step is never linked. Nothing past a path's end reaches it, not even a NaN.

    With `every_length`, a new last dimension holds the returns for the limits 1, ..., `path_length`.

    Examples:
        >>> reward, next_value = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([8.0, 16.0, 32.0])
        >>> path_returns(reward, next_value, torch.tensor([True, False, False]), 0.5, path_length=2)
        tensor([ 6., 10., 20.])
    """
    if not reward.shape == next_value.shape == linked.shape:
        shapes = ", ".join(str(tuple(each.shape)) for each in (reward, next_value, linked))
        raise ValueError(f"reward, next_value and linked must have one shape, got {shapes}")
    linked = torch.cat([linked[..., :-1], torch.zeros_like(linked[..., :1])], dim=-1)
    returns = reward + gamma * next_value
    shorter = []
    for _ in range((path_length if every_length else min(path_length, reward.shape[-1])) - 1):
        if every_length:
            shorter.append(returns)
        returns = reward + gamma * torch.where(linked, returns.roll(-1, -1), next_value)
    return torch.stack([*shorter, returns], dim=-1) if every_length else returns
