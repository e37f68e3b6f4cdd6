"""A task as TorchRL sees it: its specs and its batched env."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict.nn import TensorDictModuleBase
from torchrl.data import Bounded, Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase, GymWrapper, InitTracker, TransformedEnv
from torchrl.modules import get_primers_from_module

import offpath.envs
from offpath_bench.tasks import Task, make_gym_env


def task_specs(task: Task) -> tuple[Composite, TensorSpec]:
    """The observation and action specs of one env, on the CPU."""
    if task.algorithmic:
        env = getattr(offpath.envs, task.name)()
        return env.observation_spec, env.action_spec
    with make_gym_env(task) as env:
        observations = Composite(observation=Unbounded(env.observation_space.shape))
        space = env.action_space
    if isinstance(space, gym.spaces.Discrete):
        return observations, Categorical(int(space.n))
    assert isinstance(space, gym.spaces.Box)
    return observations, Bounded(torch.tensor(space.low).float(), torch.tensor(space.high).float())


def make_env(
    task: Task, policy: TensorDictModuleBase, count: int, seed: int, device: torch.device, **task_options: Any
) -> EnvBase:
    """`count` envs as one batch, carrying whatever state the policy keeps between steps."""
    if task.algorithmic:
        env = getattr(offpath.envs, task.name)(batch_size=count, device=device, **task_options)
        env = TransformedEnv(env, InitTracker())
        if primers := get_primers_from_module(policy, warn=False):
            env.append_transform(primers)
    else:
        vector = gym.vector.SyncVectorEnv(
            [partial(_Plain, task)] * count, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP
        )
        env = GymWrapper(vector, categorical_action_encoding=True, device=device)
    env.set_seed(seed)
    return env


def float32_observations(env: gym.Env[Any, Any]) -> gym.spaces.Box:
    """The space of the observations as they are learned from and stored."""
    return gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)


class _Plain(gym.Wrapper[Any, Any, Any, Any]):
    """Float32 observations and no `info`, for which TorchRL would guess specs from the first values."""

    def __init__(self, task: Task) -> None:
        super().__init__(make_gym_env(task))
        self.observation_space = float32_observations(self.env)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        return np.float32(self.env.reset(**arguments)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return np.float32(observation), float(reward), terminated, truncated, {}
