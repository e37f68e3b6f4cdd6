"""All that an agent is built from, and its policy on raw observations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.options import UserOptions
from offpath_bench.algorithms.registry import ALGORITHMS, find_algorithm, find_builder
from offpath_bench.data.statistics import Statistics
from offpath_bench.support.errors import UserError
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import seeded
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.envs import task_specs

Builder = Callable[[Context[Any]], Agent]


class StandardizedPolicy(TensorDictModuleBase):
    """A policy with the observation statistics that it was trained on, so that they are saved together."""

    mean: Tensor
    std: Tensor

    def __init__(self, policy: TensorDictModuleBase, shape: torch.Size, mask_size: int = 0) -> None:
        super().__init__()
        self.policy, self.mask_size = policy, mask_size
        self.in_keys, self.out_keys = policy.in_keys, policy.out_keys
        if mask_size and "action_mask" not in self.in_keys:
            self.in_keys = [*self.in_keys, "action_mask"]
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    def adopt(self, statistics: Statistics) -> None:
        self.mean.copy_(statistics.mean)
        self.std.copy_(statistics.std)

    def standardized(self, observation: Tensor) -> Tensor:
        return (observation - self.mean) / self.std

    def batch_shape(self, rows: TensorDictBase) -> torch.Size:
        """That of the observations, which may have more dimensions than the rows declare."""
        return rows["observation"].shape[:-1] if len(self.mean) else rows.shape

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.mask_size and "action_mask" not in tensordict:
            everything = self.mean.new_ones((*self.batch_shape(tensordict), self.mask_size), dtype=torch.bool)
            # It is taken out again, or it would pass for the mask of a later step.
            return self.forward(tensordict.set("action_mask", everything)).del_("action_mask")
        if not len(self.mean):
            return self.policy(tensordict)
        raw = tensordict["observation"]
        return self.policy(tensordict.set("observation", self.standardized(raw))).set("observation", raw)


@dataclass(frozen=True)
class Blueprint:
    algorithm: str
    task: Task
    options: dict[str, Any]
    updates: int

    def build(
        self,
        seed: int,
        device: torch.device,
        return_range: float | None = None,
        builder: Builder | None = None,
    ) -> tuple[Agent, TensorDictModuleBase]:
        """The agent, and the policy that is scored and saved. With a `builder`, no name is imported."""
        task, known = self.task, ALGORITHMS.get(self.algorithm)
        with seeded(stream_seed(seed, "weights"), device):
            observation_spec, action_spec = task_specs(task)
            context = Context(
                observation_spec=observation_spec,
                action_spec=action_spec,
                options=(known.options if known else UserOptions)(**self.options),
                device=device,
                network="lstm" if task.kind == "algorithmic" else "table" if task.kind == "tree" else "mlp",
                updates=self.updates,
                return_range=return_range,
            )
            agent = (builder or find_builder(self.algorithm))(context)
        if not isinstance(agent, Agent):
            raise UserError(f"the builder must return an offpath_bench.Agent, got {type(agent).__name__}")
        if builder is None and find_algorithm(self.algorithm).has_fixed_shapes(task):
            agent = replace(agent, fixed_shapes=True)
        if task.from_pcl_paper:
            return agent, agent.policy
        shape = (
            observation_spec["observation"].shape if "observation" in observation_spec else torch.Size([0])
        )
        return agent, StandardizedPolicy(agent.policy, shape, task.mask_size).to(device)

    def blank_policy(self, device: torch.device, builder: Builder | None = None) -> TensorDictModuleBase:
        """A policy to load weights into."""
        return self.build(0, device, builder=builder)[1].requires_grad_(False)
