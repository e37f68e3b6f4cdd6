"""Batches from a dataset."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from offpath.data import check_dataset
from offpath_bench.algorithms.agent import Agent
from offpath_bench.data.statistics import Statistics
from offpath_bench.data.store import dataset_of
from offpath_bench.matrix.plan import Run
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.tasks.envs import task_specs
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.tasks.steps import episode_lengths, episode_starts, episode_sums
from offpath_bench.training.source import Draws, Source

# A path loss reads runs of this many path lengths, so that most paths have their full length.
PATHS_PER_RUN = 4


@dataclass(frozen=True)
class TrainingData:
    """A dataset on the device, standardised if `statistics` are given. The seeds of a group share it."""

    steps: TensorDictBase
    record: dict[str, Any]
    statistics: Statistics | None
    return_range: float | None


def load_training_data(run: Run, device: torch.device) -> TrainingData:
    dataset = dataset_of(run)
    steps, statistics, return_range = dataset.steps, None, None
    check_dataset(steps.exclude(STATE_KEY), task_specs(run.task)[1])
    # Statistics of a growing dataset would tell the learner of steps that it has not seen yet.
    if not REGIMES[run.cell.regime].growing:
        # The last episode may have been cut short to fit.
        returns = episode_sums(steps, steps["next", "reward"])[:-1]
        return_range = (returns.max() - returns.min()).item() if len(returns) else 0.0
        if run.cell.options["standardize_observations"] and not run.task.from_pcl_paper:
            statistics = Statistics.of(steps["observation"])
            for key in ("observation", ("next", "observation")):
                steps[key].sub_(statistics.mean).div_(statistics.std)
    return TrainingData(steps.to(device), dataset.record, statistics, return_range)


class StoredSteps(Source):
    """Uniform draws on the device: single steps, or runs of them for a path loss.

    In a growing regime, update u of U draws from the first u/U of the steps.
    """

    round_length = 100
    has_fixed_shapes = True

    def __init__(self, run: Run, agent: Agent, steps: TensorDictBase, device: torch.device) -> None:
        super().__init__(run, device)
        self.with_states, self.steps = steps, steps.exclude(STATE_KEY)
        self._note_rewards(steps)
        self.growth = run.cell.updates if REGIMES[run.cell.regime].growing else 1
        self.updates, self.noise = 0, agent.noise
        self.episode_starts: Tensor | None = None
        self.offsets: Tensor | None = None
        if agent.samples == "paths" and run.task.from_pcl_paper:
            # A policy with memory must see an episode from its start.
            self.episode_starts = episode_starts(steps)
            self.offsets = torch.arange(int(episode_lengths(steps).max()), device=device)
        elif agent.samples == "paths":
            self.offsets = torch.arange(PATHS_PER_RUN * self.options["path_length"], device=device)

    def iteration(self) -> Draws:
        self.updates += 1
        if self.episode_starts is None:
            rows = self._draw(self.visible)
        else:
            rows = self.episode_starts[self._draw(len(self.episode_starts))]
        if self.offsets is not None:
            # Where a run wraps round, the path ends: the next observation is not the following row's.
            rows = (rows[:, None] + self.offsets) % self.visible
        noise = {
            key: torch.randn(*rows.shape, *shape, generator=self.generator, device=self.device)
            for key, shape in self.noise.items()
        }
        yield TensorDict({"rows": rows, **noise}, rows.shape)

    def batch(self, draw: TensorDictBase) -> TensorDictBase:
        return self.steps[draw["rows"]].update(draw.exclude("rows"))

    @property
    def visible(self) -> int:
        return -(-len(self.steps) * min(max(self.updates, 1), self.growth) // self.growth)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.updates = state["updates"]

    def pairs(self, count: int, generator: torch.Generator) -> TensorDictBase | None:
        if STATE_KEY not in self.with_states:
            return None
        return self.with_states[torch.randint(self.visible, (count,), generator=generator)]

    def figures(self) -> dict[str, float]:
        return {"data_steps": self.visible}

    def _draw(self, limit: int) -> Tensor:
        shape = (self.options["batch_size"],)
        return torch.randint(limit, shape, generator=self.generator, device=self.device)
