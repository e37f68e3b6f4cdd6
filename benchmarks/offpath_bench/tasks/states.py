"""Saving and restoring the state of MuJoCo's and Gymnasium's classic-control simulators."""

from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

STATE_KEY = "simulator_state"
# The solver's warm start too, without which a restored step differs in its last digits.
MUJOCO_STATE = mujoco.mjtState.mjSTATE_PHYSICS | mujoco.mjtState.mjSTATE_WARMSTART


def state_of(env: gym.Env[Any, Any]) -> np.ndarray | None:
    """None if the simulator's state cannot be restored."""
    simulator = env.unwrapped
    if isinstance(simulator, MujocoEnv):
        state = np.empty(mujoco.mj_stateSize(simulator.model, MUJOCO_STATE))
        mujoco.mj_getState(simulator.model, simulator.data, state, MUJOCO_STATE)
        return state
    # Another env's `state` may be only a part of it.
    if type(simulator).__module__.startswith("gymnasium.envs.classic_control"):
        return np.array(vars(simulator)["state"], np.float64)
    return None


def restore(env: gym.Env[Any, Any], state: np.ndarray) -> None:
    simulator = env.unwrapped
    if isinstance(simulator, MujocoEnv):
        mujoco.mj_setState(simulator.model, simulator.data, state, MUJOCO_STATE)
        mujoco.mj_forward(simulator.model, simulator.data)
    else:
        vars(simulator)["state"] = state.copy()
