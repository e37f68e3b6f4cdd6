"""Batches from a dataset."""

from itertools import count

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath_bench.algorithms.agent import Agent
from offpath_bench.plan import Run
from offpath_bench.regimes import REGIMES
from offpath_bench.simulator import STATE_KEY
from offpath_bench.steps import episode_lengths
from offpath_bench.training.source import Batches, Source

# A path loss reads runs of this many path lengths, so that most paths have their full length.
PATHS_PER_RUN = 4


class StoredSteps(Source):
    """Uniform draws on the device: single steps, or runs of them for a path loss.

    In a growing regime, update u of U draws from the first u/U of the steps.
    """

    round_length = 100

    def __init__(self, run: Run, agent: Agent, steps: TensorDictBase, device: torch.device) -> None:
        super().__init__(run, device)
        self.with_states, self.steps = steps, steps.exclude(STATE_KEY)
        self._note_rewards(steps)
        self.growth = run.cell.updates if REGIMES[run.cell.regime].growing else 1
        self.visible = len(steps)
        self.episode_starts: Tensor | None = None
        self.offsets: Tensor | None = None
        if agent.samples == "paths" and run.task.built_in:
            # A policy with memory must see an episode from its start.
            lengths = episode_lengths(steps)
            self.episode_starts = lengths.cumsum(0) - lengths
            self.offsets = torch.arange(int(lengths.max()), device=device)
        elif agent.samples == "paths":
            self.offsets = torch.arange(PATHS_PER_RUN * self.options["path_length"], device=device)

    def batches(self) -> Batches:
        for update in count(1):
            self.visible = -(-len(self.steps) * min(update, self.growth) // self.growth)
            if self.episode_starts is None:
                rows = self._draw(self.visible)
            else:
                rows = self.episode_starts[self._draw(len(self.episode_starts))]
            # Where a run wraps round, the path ends: the next observation is not the following row's.
            yield self.steps[rows if self.offsets is None else (rows[:, None] + self.offsets) % self.visible]

    def pairs(self, count: int, generator: torch.Generator) -> TensorDictBase | None:
        if STATE_KEY not in self.with_states:
            return None
        return self.with_states[torch.randint(self.visible, (count,), generator=generator)]

    def figures(self) -> dict[str, float]:
        return {"data_steps": self.visible}

    def _draw(self, limit: int) -> Tensor:
        shape = (self.options["batch_size"],)
        return torch.randint(limit, shape, generator=self.generator, device=self.device)
