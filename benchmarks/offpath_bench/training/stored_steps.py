"""Batches from datasets, for one agent or stacked for a population."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath.data.boundaries import find_links
from offpath_bench.algorithms.agent import Agent
from offpath_bench.data.dataset import UNLEARNED_KEYS, Dataset
from offpath_bench.data.seeing import with_images
from offpath_bench.data.statistics import Statistics
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.tasks.steps import episode_lengths, episode_starts
from offpath_bench.training.blocks import Blocks, block_generator, block_length
from offpath_bench.training.source import Batches, Source

# A path loss reads runs of this many path lengths, so that most paths have their full length.
PATHS_PER_RUN = 4
# A check waits for the device, and so on a GPU takes as long as many updates.
GPU_ROUND_LENGTH = 1000


class StoredSteps(Source):
    """Uniform draws on the dataset's device: single steps, or runs of them for a path loss.

    Update u draws from the first u / `growth` of the steps. With a `path_length` of None, each run starts an
    episode, as a policy with memory needs.
    """

    has_fixed_shapes = True

    def __init__(
        self,
        dataset: Dataset,
        agent: Agent,
        seed: int,
        batch_size: int,
        *,
        path_length: int | None = None,
        growth: int = 1,
        statistics: Statistics | None = None,
    ) -> None:
        self.dataset, self.seed, self.batch_size, self.growth = dataset, seed, batch_size, growth
        self.statistics, self.noise, self.max_reward = statistics, agent.noise, dataset.max_reward
        self.steps = steps = dataset.steps.exclude(*UNLEARNED_KEYS)
        self.device, self.updates = steps["action"].device, 0
        if self.device.type == "cuda":
            self.round_length = GPU_ROUND_LENGTH
        self.starts: Tensor | None = None
        self.offsets: Tensor | None = None
        if agent.samples == "paths" and path_length is None:
            self.starts = episode_starts(steps)
            self.offsets = torch.arange(int(episode_lengths(steps).max()), device=self.device)
        elif agent.samples == "paths" and path_length:
            self.offsets = torch.arange(PATHS_PER_RUN * path_length, device=self.device)
        self.links: Tensor | None = None
        if agent.next_actions:
            done = steps["next", "done"].squeeze(-1)
            self.links = find_links(steps, done, torch.ones_like(done), ["observation"], "traj_ids", True)
        shapes = [*(each.shape[1:] for each in steps.values(True, True)), *self.noise.values()]
        shapes += 2 * [each.shape[1:] for each in dataset.images.values()]
        rows = batch_size * (1 if self.offsets is None else len(self.offsets))
        self.blocks = Blocks[TensorDictBase](
            block_length(rows * sum(torch.Size(each).numel() for each in shapes))
        )

    def iteration(self) -> Batches:
        self.updates += 1
        yield self.blocks.get(self.updates - 1, lambda number: self.block(number).unbind(0))

    def block(self, number: int) -> TensorDictBase:
        """The batches of consecutive updates."""
        length, device = self.blocks.length, self.device
        generator = block_generator(self.seed, "sampling", number, device)
        updates = torch.arange(number * length + 1, (number + 1) * length + 1, device=device)
        visible = self._visible(updates.clamp(max=self.growth))[:, None]
        rows = torch.randint(2**62, (length, self.batch_size), generator=generator, device=device)
        rows = rows % visible if self.starts is None else self.starts[rows % len(self.starts)]
        if self.offsets is not None:
            # Where a run wraps round, the path ends: the next observation is not the following row's.
            rows = (rows[..., None] + self.offsets) % visible[..., None]
        block = self.standardized(self.steps[rows])
        if self.links is not None:
            # In a growing dataset, the following step may not be there yet.
            known = self.links[rows] & (rows + 1 < (visible if self.offsets is None else visible[..., None]))
            actions = self.steps["action"][rows + known]
            actions = actions.masked_fill(~known.view(*rows.shape, *[1] * (actions.ndim - rows.ndim)), 0)
            block["next"].update({"action": actions, "has_action": known.unsqueeze(-1)})
        for key, shape in self.noise.items():
            block[key] = torch.randn(*rows.shape, *shape, generator=generator, device=device)
        return block

    def pairs(self, count: int, generator: torch.Generator) -> TensorDictBase | None:
        if STATE_KEY not in self.dataset.steps:
            return None
        rows = torch.randint(self.figures()["data_steps"], (count,), generator=generator)
        return self.standardized(self.dataset.steps[rows])

    def figures(self) -> dict[str, Any]:
        return {"data_steps": self._visible(min(max(self.updates, 1), self.growth))}

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]

    def _visible(self, updates: Any) -> Any:
        return -(-len(self.steps) * updates // self.growth)

    def standardized(self, drawn: TensorDictBase) -> TensorDictBase:
        drawn = with_images(drawn, self.dataset.images)
        for key in ("observation", ("next", "observation")) if self.statistics else ():
            assert self.statistics is not None
            drawn[key] = (drawn[key] - self.statistics.mean) / self.statistics.std
        return drawn


class StackedSteps(Source):
    """The members' own batches, with a first dimension over them."""

    has_fixed_shapes = True

    def __init__(self, members: Sequence[StoredSteps]) -> None:
        if len({(each.batch_size, each.steps["observation"].shape[1:]) for each in members}) > 1:
            raise UserError("the sources of a population must have the same batch size and observations")
        self.members, self.round_length = members, members[0].round_length
        self.blocks = Blocks[TensorDictBase](members[0].blocks.length)

    def iteration(self) -> Batches:
        for member in self.members:
            member.updates += 1
        yield self.blocks.get(self.members[0].updates - 1, self._block)

    def _block(self, number: int) -> Sequence[TensorDictBase]:
        return torch.stack([member.block(number) for member in self.members], dim=1).unbind(0)
