"""Borrowing torch's global random stream, and leaving it as it was."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torchrl.envs import ExplorationType, set_exploration_type

CPU = torch.device("cpu")


def forked(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    with forked(device):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def greedy(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """No exploration, and a random stream apart from training's."""
    with seeded(seed, device), set_exploration_type(ExplorationType.DETERMINISTIC):
        yield
