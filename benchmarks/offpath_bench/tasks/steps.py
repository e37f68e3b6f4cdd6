"""Episodes in TorchRL's layout: one row a step, laid end to end."""

from typing import Any

import torch
from tensordict import TensorDictBase


def as_steps(
    observations: TensorDictBase, actions: Any, rewards: Any, terminated: Any, truncated: Any
) -> TensorDictBase:
    """One episode in TorchRL's layout, from its T + 1 observations and T of everything else."""
    steps = observations[:-1].set("action", torch.as_tensor(actions)).set("next", observations[1:])
    terminated, truncated = (torch.as_tensor(flags).unsqueeze(-1) for flags in (terminated, truncated))
    steps["next"].update(
        {
            "reward": torch.as_tensor(rewards).float().unsqueeze(-1),
            "terminated": terminated,
            "truncated": truncated,
            "done": terminated | truncated,
        }
    )
    return steps


def episode_lengths(steps: TensorDictBase) -> torch.Tensor:
    """Of whole episodes laid end to end."""
    ends = steps["next", "done"].flatten().nonzero().flatten() + 1
    return ends.diff(prepend=ends.new_zeros(1))


def episode_sums(steps: TensorDictBase, values: torch.Tensor) -> torch.Tensor:
    """The sum of each step's value over each of the whole episodes in `steps`."""
    return torch.segment_reduce(values.flatten().double(), "sum", lengths=episode_lengths(steps))


def episode_starts(steps: TensorDictBase) -> torch.Tensor:
    """The first row of each of the whole episodes in `steps`."""
    lengths = episode_lengths(steps)
    return lengths.cumsum(0) - lengths
