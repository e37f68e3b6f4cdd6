"""Tiny Gymnasium tasks with known answers, and some that break."""

import os
import signal

import gymnasium as gym
import numpy as np


class Aim(gym.Env):
    """Five steps. The observation is (target, step, a constant), and the reward is minus the squared miss."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gym.spaces.Box(np.float32([0.0]), np.float32([10.0]))

    def __init__(self, fault=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(np.float32(action)), action
        if self.fault == "raises":
            raise RuntimeError("the simulator broke")
        if self.fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        reward = -(((action[0] - self.target) / 5) ** 2)
        self.clock += 1
        return self._observe(), float(reward), False, False, {}

    def _observe(self):
        self.target = self.np_random.uniform(2, 8)
        return np.array([self.target - 5, self.clock / 5, 7.0])


class Pixels(Aim):
    observation_space = gym.spaces.Box(0, 1, (4, 4))


for name, fault in {"Aim": None, "Raises": "raises", "Dies": "dies"}.items():
    if f"{name}-v0" not in gym.registry:
        gym.register(f"{name}-v0", Aim, max_episode_steps=5, kwargs={"fault": fault})
if "Pixels-v0" not in gym.registry:
    gym.register("Pixels-v0", Pixels)
    gym.register(
        "Lake-v0", gym.spec("FrozenLake-v1").entry_point, max_episode_steps=30, kwargs={"is_slippery": False}
    )
