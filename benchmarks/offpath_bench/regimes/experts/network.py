"""An expert's network, and reading one from its files."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn

from offpath_bench.regimes.experts.catalog import ExpertFiles, find_expert
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import checksum
from offpath_bench.support.weights import load_weights
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.envs import task_specs


def tanh_layers(sizes: Sequence[int], output_gain: float) -> nn.Sequential:
    """A tanh network with orthogonal weights, as is usual for PPO."""
    linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    for linear in linears:
        nn.init.orthogonal_(linear.weight, output_gain if linear is linears[-1] else 2**0.5)
        nn.init.zeros_(linear.bias)
    return nn.Sequential(*(layer for linear in linears[:-1] for layer in (linear, nn.Tanh())), linears[-1])


class ExpertNetwork(nn.Module):
    """Raw observations to actions. `layers` works on standardised observations and actions in ±1."""

    observation_mean: Tensor
    observation_std: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, task: Task, hidden: Sequence[int]) -> None:
        super().__init__()
        observation_spec, action_spec = task_specs(task)
        (features,) = observation_spec["observation"].shape
        self.layers = tanh_layers([features, *hidden, *action_spec.shape], output_gain=0.01)
        self.register_buffer("observation_mean", torch.zeros(features))
        self.register_buffer("observation_std", torch.ones(features))
        self.register_buffer("low", action_spec.low.clone())
        self.register_buffer("high", action_spec.high.clone())

    def standardize(self, observation: Tensor) -> Tensor:
        return ((observation - self.observation_mean) / self.observation_std).clamp(-10, 10)

    def to_task_units(self, action: Tensor) -> Tensor:
        return torch.lerp(self.low, self.high, (action.clamp(-1, 1) + 1) / 2)

    def forward(self, observation: Tensor) -> Tensor:
        return self.to_task_units(self.layers(self.standardize(observation)))

    def policy(self) -> TensorDictModule:
        return TensorDictModule(self, in_keys=["observation"], out_keys=["action"])


def load_expert(task: Task, files: ExpertFiles) -> TensorDictModule:
    record = files.record()
    if checksum(files.weights_path) != record["weights_sha256"]:
        raise UserError(f"{files.weights_path} does not match the checksum in {files.record_path.name}")
    network = ExpertNetwork(task, record["recipe"]["hidden"])
    load_weights(network, files.weights_path)
    return network.policy()


def planned_expert(task: Task, sha256: str) -> TensorDictModule:
    """The task's expert, which must be the one that a run's id names."""
    files = find_expert(task.name)
    if files is None or files.record()["weights_sha256"] != sha256:
        raise UserError(f"the expert for {task.name} has changed since this command started")
    return load_expert(task, files)
