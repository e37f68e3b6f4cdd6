"""Where an agent's batches come from. Online and offline training differ in this alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.data import ReplayBuffer

from offpath_bench.algorithms.agent import Agent
from offpath_bench.support.errors import UserError

Batches = Iterator[TensorDictBase]


class Source(ABC):
    # The policy is checked after this many updates, and so always before it acts again.
    round_length = 100
    updates_per_iteration = 1
    # Every batch has the same shapes, and nothing is read from it after its update.
    has_fixed_shapes = False
    env_steps = 0
    max_reward = 0.0

    @abstractmethod
    def iteration(self) -> Batches:
        """A batch for each of the next few updates. Each has had its update when the next is asked for."""

    def pairs(self, count: int, generator: torch.Generator) -> TensorDictBase | None:
        """Steps as the agent may have seen them, with the simulator's state, if that is kept."""
        return None

    def figures(self) -> dict[str, float]:
        """What the learning curve says of the data."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass


class Sampled(Source):
    """A user's own buffer, with its sampler, transforms and priorities."""

    def __init__(self, buffer: ReplayBuffer, agent: Agent, device: torch.device) -> None:
        self.buffer, self.noise, self.device = buffer, agent.noise, device
        self.needed = [("next", "action"), ("next", "has_action")] if agent.next_actions else []

    def iteration(self) -> Batches:
        batch = self.buffer.sample().to(self.device)
        if missing := [key for key in self.needed if key not in batch]:
            raise UserError(f"the agent has next_actions=True, so the buffer must hold {missing}")
        for key, shape in self.noise.items():
            batch[key] = torch.randn(*batch.shape, *shape, device=self.device)
        yield batch
        if getattr(self.buffer, "priority_key", "") in batch and "index" in batch:
            self.buffer.update_tensordict_priority(batch)
