"""A run's agent, and its policy on raw observations."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.options import Options, UserOptions
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.envs import task_specs
from offpath_bench.errors import UserError
from offpath_bench.run_folder import RunFolder
from offpath_bench.tasks import Task, find_task
from offpath_bench.weights import load_weights

Builder = Callable[[Context[Any]], Agent]

MIN_STD = 1e-3


class StandardizedPolicy(TensorDictModuleBase):
    """A policy with the observation statistics that it was trained on, so that they are saved together."""

    mean: Tensor
    std: Tensor

    def __init__(self, policy: TensorDictModuleBase, shape: torch.Size) -> None:
        super().__init__()
        self.policy = policy
        self.in_keys, self.out_keys = policy.in_keys, policy.out_keys
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    def fit(self, steps: TensorDictBase) -> TensorDictBase:
        """Take the statistics from a dataset, and return it standardised."""
        std, mean = torch.std_mean(steps["observation"], dim=0, correction=0)
        self.mean.copy_(mean)
        # A constant column is left unscaled, so that a change in it at test time is not blown up.
        self.std.copy_(torch.where(std < MIN_STD, 1, std))
        keys = ("observation", ("next", "observation"))
        return steps.copy().update({key: self._standardize(steps[key]) for key in keys})

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        raw = tensordict["observation"]
        return self.policy(tensordict.set("observation", self._standardize(raw))).set("observation", raw)

    def _standardize(self, observation: Tensor) -> Tensor:
        return (observation - self.mean) / self.std


def build(
    builder: Builder,
    task: Task,
    options: Options,
    updates: int,
    device: torch.device,
    return_range: float | None = None,
) -> tuple[Agent, TensorDictModuleBase]:
    """The agent, and the policy that is scored and saved."""
    observation_spec, action_spec = task_specs(task)
    context = Context(
        observation_spec=observation_spec,
        action_spec=action_spec,
        options=options,
        device=device,
        network="lstm" if task.kind == "algorithmic" else "table" if task.kind == "tree" else "mlp",
        updates=updates,
        return_range=return_range,
    )
    agent = builder(context)
    if not isinstance(agent, Agent):
        raise UserError(f"the builder must return an offpath_bench.Agent, got {type(agent).__name__}")
    if task.built_in:
        return agent, agent.policy
    return agent, StandardizedPolicy(agent.policy, observation_spec["observation"].shape).to(device)


def load(path: Path, device: str, builder: Builder | None) -> TensorDictModuleBase:
    folder = RunFolder(path)
    if not folder.is_finished():
        raise UserError(
            f"{path} is not the folder of a finished run; those lie under runs/ in the output folder"
        )
    settings = folder.settings()
    algorithm = ALGORITHMS.get(settings["algorithm"])
    if builder is None:
        # A name in a stored file must not decide what code runs.
        if algorithm is None:
            raise UserError(f"{path} was trained by {settings['algorithm']}; pass that function as `builder`")
        builder = resolve_name(algorithm.builder)
    options = (algorithm.options if algorithm else UserOptions)(**settings["options"])
    with torch.random.fork_rng([]):
        _, policy = build(
            builder, find_task(settings["task"]), options, settings["updates"], torch.device(device)
        )
    load_weights(policy, folder.policy_path)
    return policy.requires_grad_(False)
