"""A task as TorchRL sees it: its specs and its batched env."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.data import Binary, Bounded, Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase, InitTracker, TransformedEnv
from torchrl.modules import get_primers_from_module

import offpath.envs
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.catalog import Task, make_gym_env
from offpath_bench.tasks.rounding import Rounding
from offpath_bench.tasks.spaces import Spaces
from offpath_bench.tasks.states import STATE_KEY, state_of

END_KEYS = ("done", "terminated", "truncated")


@dataclass
class Position:
    """Where a single env is. Its episode's seed and the actions so far lead back there."""

    seed: int
    episode: int = 0
    actions: list[Any] = field(default_factory=list)


def task_specs(task: Task) -> tuple[Composite, TensorSpec]:
    """The observation and action specs of one env, on the CPU."""
    if task.from_pcl_paper:
        env = pcl_paper_env(task)
        return env.observation_spec, env.action_spec
    assert task.spaces is not None
    return space_specs(task.spaces, masked=task.mask_size > 0)


def space_specs(spaces: Spaces, masked: bool = False) -> tuple[Composite, TensorSpec]:
    images = {key: Bounded(0, 255, shape, dtype=torch.uint8) for key, shape in spaces.image_shapes.items()}
    observations, actions = Composite(images), spaces.actions
    if spaces.vector_size:
        observations["observation"] = Unbounded((spaces.vector_size,))
    if masked:
        observations["action_mask"] = Binary(actions.choices, dtype=torch.bool)
    if actions.choices:
        return observations, Categorical(actions.choices)
    return observations, Bounded(torch.tensor(actions.low), torch.tensor(actions.high))


def uniform_spec(rounding: Rounding) -> Bounded:
    """Its draws, once rounded, are uniform over the box."""
    return Bounded(*map(torch.from_numpy, rounding.uniform_bounds))


def as_taken(task: Task, actions: torch.Tensor) -> torch.Tensor:
    """What the simulator was handed for these actions, in their own dtype."""
    if task.rounding is None:
        return actions
    return torch.from_numpy(task.rounding(actions.numpy(force=True))).to(actions)


def pcl_paper_env(task: Task, level: int | None = None, **settings: Any) -> EnvBase:
    """One of the PCL paper's tasks. A `level` freezes the curriculum there."""
    if task.kind == "tree":
        return offpath.envs.SyntheticTree(tree_seed=stream_seed(task.instance, "tree"), **settings)
    return getattr(offpath.envs, task.name)(level=level, curriculum=level is None, **settings)


def make_env(
    task: Task,
    policy: TensorDictModuleBase,
    count: int | None,
    seed: int,
    device: torch.device,
    level: int | None = None,
    position: Position | None = None,
) -> EnvBase:
    """One env, or `count` of a task of the PCL paper, with whatever the policy keeps between steps."""
    if task.from_pcl_paper:
        env = TransformedEnv(pcl_paper_env(task, level, batch_size=count or (), device=device), InitTracker())
        if primers := get_primers_from_module(policy, warn=False):
            env.append_transform(primers)
    else:
        env = _Resumable(task, position or Position(seed), device)
    env.set_seed(seed)
    return env


def level_of(env: Any) -> dict[str, float]:
    """Its curriculum's, if it has one, as a figure of the learning curve."""
    return {"level": env.base_env.level} if hasattr(env, "level") else {}


def float32_observations(env: gym.Env[Any, Any]) -> gym.spaces.Box:
    """The space of the observations as they are learned from and stored."""
    return gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)


class _Resumable(EnvBase):
    """One env, with its simulator's state. A reset goes to `position`, which an episode's end moves on.

    `GymWrapper`'s conversions would cost more than a step of MuJoCo.
    """

    def __init__(self, task: Task, position: Position, device: torch.device) -> None:
        super().__init__(device=device)
        self.task, self.simulator, self.position = task, make_gym_env(task), position
        first = self._reset()
        self.observation_spec = Composite(
            {key: Unbounded(each.shape, dtype=each.dtype) for key, each in first.items()}
        )
        self.action_spec, self.reward_spec = task_specs(task)[1], Unbounded((1,))
        if task.rounding:
            # A collector would cast the policy's actions to the dtype of an integer spec.
            self.action_spec = uniform_spec(task.rounding)
        elif isinstance(space := self.simulator.action_space, gym.spaces.Box):
            # In the task's own precision, which a dataset's random actions have.
            low, high = torch.tensor(space.low), torch.tensor(space.high)
            self.action_spec = Bounded(low, high, dtype=low.dtype)
        self.done_spec = Composite({key: Categorical(2, (1,), dtype=torch.bool) for key in END_KEYS})

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.simulator.close()
        super().close(raise_if_closed=raise_if_closed)

    def _reset(self, tensordict: TensorDictBase | None = None, **arguments: Any) -> TensorDictBase:
        seen, _ = self.simulator.reset(seed=stream_seed(self.position.seed, self.position.episode))
        for action in self.position.actions:
            seen, *_ = self._take(action)
        return self._row(seen)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        self.position.actions.append(tensordict["action"].tolist())
        seen, reward, terminated, truncated, _ = self._take(self.position.actions[-1])
        if done := terminated or truncated:
            self.position.episode, self.position.actions = self.position.episode + 1, []
        ends = zip(END_KEYS, np.array([[done], [terminated], [truncated]], bool), strict=True)
        return self._row(seen, reward=np.array([float(reward)], np.float32), **dict(ends))

    def _set_seed(self, seed: int | None) -> None:
        """Each episode's seed comes from `position`."""

    def _take(self, action: list[float] | int) -> tuple[Any, ...]:
        if not isinstance(action, list):
            return self.simulator.step(action)
        dtype = self.simulator.action_space.dtype
        return self.simulator.step(self.task.for_env(np.array(action)).astype(dtype))

    def _row(self, observation: Any, **outcome: np.ndarray) -> TensorDictBase:
        row = {
            "observation": np.array(observation, np.float32),
            STATE_KEY: state_of(self.simulator),
        } | outcome
        tensors = {key: torch.from_numpy(each) for key, each in row.items() if each is not None}
        return TensorDict(tensors, device=self.device)
