"""Online batches from one env that runs on from update to update."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer

from offpath_bench.algorithms.agent import Agent
from offpath_bench.algorithms.blueprint import Blueprint
from offpath_bench.support.streams import forked
from offpath_bench.tasks.envs import Position, as_taken, level_of, make_env
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.training.online import OnlineSource
from offpath_bench.training.priorities import Priorities
from offpath_bench.training.source import Batches


class _OneEnv(OnlineSource):
    """The env is stepped in chunks of `chunk_steps`, at random for the first `random_steps`."""

    random_steps = 0

    def __init__(
        self, blueprint: Blueprint, agent: Agent, seed: int, device: torch.device, chunk_steps: int
    ) -> None:
        super().__init__(blueprint, agent, seed, device)
        self.task, self.position, self.chunk_steps = blueprint.task, Position(self.env_seed), chunk_steps
        self.env = make_env(blueprint.task, self.policy, None, self.env_seed, device, position=self.position)

    @cached_property
    def collector(self) -> Collector:
        """Made after a checkpoint has been loaded, and without a trace in the random stream."""
        with forked(self.device):
            return Collector(
                self.env,
                self.policy,
                frames_per_batch=self.chunk_steps,
                init_random_frames=max(self.random_steps - self.env_steps, 0),
                auto_register_policy_transforms=False,
            )

    def figures(self) -> dict[str, float]:
        return level_of(self.env) | super().figures()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"position": asdict(self.position)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        vars(self.position).update(state["position"])

    def close(self) -> None:
        if "collector" in vars(self):
            self.collector.shutdown()


class CollectedSteps(_OneEnv):
    """One exploring step for each update, into a buffer that keeps them all."""

    round_length = 10
    # As many as a dataset may have.
    MAX_STORED = 10_000_000

    def __init__(
        self, blueprint: Blueprint, agent: Agent, seed: int, device: torch.device, prioritized: bool = False
    ) -> None:
        super().__init__(blueprint, agent, seed, device, chunk_steps=self.round_length)
        self.kept += [("next", "truncated"), STATE_KEY, ("next", STATE_KEY)]
        self.random_steps = -(-self.options["random_steps"] // self.round_length) * self.round_length
        needed = self.random_steps + min(blueprint.updates, self.MAX_STORED) + self.round_length
        self.buffer = ReplayBuffer(
            storage=LazyTensorStorage(needed, device=device),
            batch_size=self.options["batch_size"],
            generator=self.generator,
        )
        self.priorities = None
        if prioritized and (alpha := self.options["priority_alpha"]):
            self.priorities = Priorities(needed, alpha, self.options["priority_beta"], self.generator)
        self.has_fixed_shapes = self.priorities is None

    def iteration(self) -> Batches:
        steps = self.collector.next().select(*self.kept, strict=False)
        steps["action"] = as_taken(self.task, steps["action"])
        self._note(steps)
        self._store(steps)
        if self.env_steps > self.random_steps:
            for _ in range(self.round_length):
                yield from self._replay()

    def pairs(self, count: int, generator: torch.Generator) -> TensorDictBase | None:
        steps = self.buffer[torch.randint(len(self.buffer), (count,), generator=generator)]
        return steps if STATE_KEY in steps else None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"priorities": self.priorities and self.priorities.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.priorities:
            self.priorities.load_state_dict(state["priorities"])

    def _stored(self) -> TensorDictBase | None:
        # A view would be saved with all of the storage, the unused part too.
        return self.buffer[:].clone() if len(self.buffer) else None

    def _store(self, stored: TensorDictBase) -> None:
        index = self.buffer.extend(stored)
        if self.priorities:
            self.priorities.add(index)

    def _replay(self) -> Batches:
        if self.priorities is None:
            yield self.buffer.sample()
            return
        index, weights = self.priorities.draw(self.options["batch_size"], len(self.buffer))
        batch = self.buffer[index].set("priority_weight", weights)
        yield batch
        self.priorities.update(index, batch["td_error"].flatten().sqrt())


class CollectedSegments(_OneEnv):
    """Trust-PCL's iteration: collect one path length of steps, then update on replayed segments.

    A segment that is k iterations old is drawn in proportion to exp(-αk).
    """

    round_length = 1
    has_fixed_shapes = True

    def __init__(self, blueprint: Blueprint, agent: Agent, seed: int, device: torch.device) -> None:
        super().__init__(blueprint, agent, seed, device, chunk_steps=blueprint.options["path_length"])
        capacity = self.options["replay_segments"]
        self.buffer = ReplayBuffer(storage=LazyTensorStorage(capacity, device=device))
        self.weight_by_age = (-self.options["replay_alpha"] * torch.arange(capacity, device=device)).exp()
        self.newest = 0

    def iteration(self) -> Batches:
        segment = self.collector.next().select(*self.kept)
        self._note(segment)
        self._store(segment.unsqueeze(0))
        weights = self.weight_by_age[: len(self.buffer)]
        yield self._aged(
            torch.multinomial(weights, self.options["batch_size"], True, generator=self.generator)
        )

    def _aged(self, ages: torch.Tensor) -> TensorDictBase:
        return self.buffer[(self.newest - ages) % len(self.buffer)]

    def _stored(self) -> TensorDictBase | None:
        return self._aged(torch.arange(len(self.buffer)).flip(0)) if len(self.buffer) else None

    def _store(self, stored: TensorDictBase) -> None:
        self.newest = int(self.buffer.extend(stored)[-1])
