"""Many copies of a Gymnasium task, of which any subset can be stepped in one call."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import gymnasium as gym
import mujoco
import numpy as np
from mujoco.batch import Batch

from offpath_bench.tasks.catalog import Task, make_gym_env
from offpath_bench.tasks.states import restore, state_of

HOPPER = "gymnasium.envs.mujoco.hopper_v5:HopperEnv"
WALKER = "gymnasium.envs.mujoco.walker2d_v5:Walker2dEnv"
CHEETAH = "gymnasium.envs.mujoco.half_cheetah_v5:HalfCheetahEnv"
# Where Hopper and Walker2d clip the velocities that they observe. Gymnasium has no attribute for it.
MAX_SEEN_VELOCITY = 10


class Outcome(NamedTuple):
    """A row for each env that was stepped. Observations are float32, and rewards float64."""

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Simulators(Protocol):
    """`ids` are ascending indices of envs."""

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        """Start an episode in each of the first `len(seeds)` envs, and return their observations."""

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Outcome: ...

    def states(self, ids: np.ndarray) -> np.ndarray | None:
        """None if the task's state cannot be restored."""

    def restore(self, states: np.ndarray) -> None:
        """Put the first `len(states)` envs, which have just been reset, in these states."""

    def close(self) -> None: ...


def make_simulators(task: Task, count: int, threads: int = 1) -> Simulators:
    return MujocoSimulators(task, count, threads) if is_batched(task) else GymnasiumSimulators(task, count)


def is_batched(task: Task) -> bool:
    """Whether the task is one of the three that `MujocoSimulators` knows, as Gymnasium ships it."""
    spec = gym.registry.get(task.name)
    if spec is None or spec.kwargs or spec.additional_wrappers:
        return False
    return spec.entry_point in (HOPPER, WALKER, CHEETAH)


class GymnasiumSimulators:
    """The vector env's members are stepped directly, since its own `step` cannot leave any out."""

    def __init__(self, task: Task, count: int) -> None:
        self.vector = gym.vector.SyncVectorEnv([partial(make_gym_env, task)] * count)
        self.envs = self.vector.envs
        self.task = task

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        return np.array([self.envs[i].reset(seed=seed)[0] for i, seed in enumerate(seeds)], np.float32)

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Outcome:
        taken = map(int, actions) if self.task.kind == "discrete" else self.task.for_env(actions)
        pairs = zip(ids.tolist(), taken, strict=True)
        seen, rewards, *ends, _ = zip(*(self.envs[i].step(action) for i, action in pairs), strict=True)
        return Outcome(
            np.array(seen, np.float32), np.fromiter(map(float, rewards), float), *np.array(ends, bool)
        )

    def states(self, ids: np.ndarray) -> np.ndarray | None:
        states = [state_of(self.envs[i]) for i in ids.tolist()]
        return None if states[0] is None else np.array(states)

    def restore(self, states: np.ndarray) -> None:
        for env, state in zip(self.envs, states, strict=False):
            restore(env, state)

    def close(self) -> None:
        self.vector.close()


class MujocoSimulators:
    """Hopper, Walker2d or HalfCheetah on `mujoco.batch`, equal to Gymnasium's to the last bit.

    Datasets keep their checksums only while the arithmetic has Gymnasium's order and precisions. One real
    env supplies the model, the constants and the resets.
    """

    def __init__(self, task: Task, count: int, threads: int) -> None:
        self.env = cast(Any, make_gym_env(task).unwrapped)
        self.entry_point = gym.registry[task.name].entry_point
        self.batch = Batch(self.env.model, count, threads)
        self.qpos, self.qvel, self.ctrl = self.batch.qpos, self.batch.qvel, self.batch.ctrl
        # All that `states.MUJOCO_STATE` holds of these models, in its order.
        self.saved = (self.qpos, self.qvel, self.batch.qacc_warmstart)
        self.dt, self.time_limit, self.elapsed = self.env.dt, task.time_limit, np.zeros(count, int)
        # The open interval in which each position, and then each velocity, is healthy.
        self.healthy = np.tile([-np.inf, np.inf], (self.env.model.nq + self.env.model.nv, 1))
        if self.entry_point == HOPPER:
            self.healthy[2:] = self.env._healthy_state_range
        if self.entry_point != CHEETAH:
            self.healthy[1:3] = self.env._healthy_z_range, self.env._healthy_angle_range

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        # A population's members, and the episodes of true values, often share their seeds.
        distinct, which = np.unique(seeds, return_inverse=True)
        rows = np.empty((len(distinct), self.batch.nstate))
        for seed, row in zip(distinct.tolist(), rows, strict=True):
            self.env.reset(seed=seed)
            mujoco.mj_getState(self.env.model, self.env.data, row, mujoco.mjtState.mjSTATE_INTEGRATION)
        self.batch.state[: len(seeds)], self.elapsed[:] = rows[which], 0
        return self._observations(np.hstack([self.qpos, self.qvel])[: len(seeds)])

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Outcome:
        env, before = self.env, self.qpos[ids, 0]
        if actions.shape != (len(ids), self.ctrl.shape[1]):
            raise ValueError(
                f"expected actions of shape {(len(ids), self.ctrl.shape[1])}, got {actions.shape}"
            )
        self.ctrl[ids] = actions
        self.batch.step(ids, env.frame_skip)
        self.elapsed[ids] += 1
        state = np.concatenate([self.qpos[ids], self.qvel[ids]], 1)
        rewards = env._forward_reward_weight * ((state[:, 0] - before) / self.dt)
        terminated = np.zeros(len(ids), bool)
        if self.entry_point != CHEETAH:
            healthy = ((self.healthy[:, 0] < state) & (state < self.healthy[:, 1])).all(1)
            rewards += healthy * env._healthy_reward
            terminated[:] = ~healthy
        rewards -= env._ctrl_cost_weight * np.square(actions).sum(1)
        return Outcome(self._observations(state), rewards, terminated, self.elapsed[ids] >= self.time_limit)

    def states(self, ids: np.ndarray) -> np.ndarray:
        return np.concatenate([part[ids] for part in self.saved], 1)

    def restore(self, states: np.ndarray) -> None:
        for part, values in zip(self.saved, np.split(states, len(self.saved), 1), strict=True):
            part[: len(states)] = values

    def close(self) -> None:
        self.env.close()

    def _observations(self, state: np.ndarray) -> np.ndarray:
        seen = state[:, 1:].astype(np.float32)
        if self.entry_point != CHEETAH:
            velocities = seen[:, -self.qvel.shape[1] :]
            velocities.clip(-MAX_SEEN_VELOCITY, MAX_SEEN_VELOCITY, out=velocities)
        return seen
