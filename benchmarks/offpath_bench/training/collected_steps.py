"""Online batches from one env that runs on from update to update."""

import torch
from tensordict import TensorDictBase
from torchrl.data import LazyTensorStorage, ReplayBuffer

from offpath_bench.algorithms.agent import Agent
from offpath_bench.plan import Run
from offpath_bench.simulator import STATE_KEY
from offpath_bench.training.priorities import Priorities
from offpath_bench.training.source import Batches, OnlineSource


class CollectedSteps(OnlineSource):
    """One exploring step for each update, into a buffer that keeps them all."""

    round_length = 10
    # As many as a dataset may have.
    MAX_STORED = 10_000_000

    def __init__(self, run: Run, agent: Agent, device: torch.device, prioritized: bool) -> None:
        super().__init__(run, agent, device)
        self.random_steps = -(-self.options["random_steps"] // self.round_length) * self.round_length
        needed = self.random_steps + min(run.cell.updates, self.MAX_STORED) + self.round_length
        self.buffer = ReplayBuffer(
            storage=LazyTensorStorage(needed, device=device),
            batch_size=self.options["batch_size"],
            generator=self.generator,
        )
        self.priorities = None
        if prioritized and (alpha := self.options["priority_alpha"]):
            self.priorities = Priorities(needed, alpha, self.options["priority_beta"], self.generator)

    def batches(self) -> Batches:
        kept = [*self.kept, ("next", "truncated"), STATE_KEY, ("next", STATE_KEY)]
        with self._collector(self.round_length, init_random_frames=self.random_steps) as collector:
            for collected in collector:
                steps = collected.select(*kept, strict=False)
                self._note(steps)
                index = self.buffer.extend(steps)
                if self.priorities:
                    self.priorities.add(index)
                if self.env_steps > self.random_steps:
                    for _ in range(self.round_length):
                        yield from self._replay()

    def pairs(self, count: int, generator: torch.Generator) -> TensorDictBase | None:
        steps = self.buffer[torch.randint(len(self.buffer), (count,), generator=generator)]
        return steps if STATE_KEY in steps else None

    def _replay(self) -> Batches:
        if self.priorities is None:
            yield self.buffer.sample()
            return
        index, weights = self.priorities.draw(self.options["batch_size"], len(self.buffer))
        batch = self.buffer[index].set("priority_weight", weights)
        yield batch
        self.priorities.update(index, batch["td_error"].flatten().sqrt())


class CollectedSegments(OnlineSource):
    """Trust-PCL's iteration: collect one path length of steps, then update on replayed segments.

    A segment that is k iterations old is drawn in proportion to exp(-αk).
    """

    round_length = 1

    def __init__(self, run: Run, agent: Agent, device: torch.device) -> None:
        super().__init__(run, agent, device)
        capacity = self.options["replay_segments"]
        self.buffer = ReplayBuffer(storage=LazyTensorStorage(capacity, device=device))
        self.weight_by_age = (-self.options["replay_alpha"] * torch.arange(capacity, device=device)).exp()

    def batches(self) -> Batches:
        with self._collector(self.options["path_length"]) as collector:
            for collected in collector:
                segment = collected.select(*self.kept)
                self._note(segment)
                newest, stored = int(self.buffer.extend(segment.unsqueeze(0))), len(self.buffer)
                ages = torch.multinomial(
                    self.weight_by_age[:stored], self.options["batch_size"], True, generator=self.generator
                )
                yield self.buffer[(newest - ages) % stored]
