"""A Gymnasium task's action masks, for a policy that learned with some. Loads without torch."""

from typing import Any

import gymnasium as gym
import numpy as np

# Gymnasium's convention, as in Taxi.
INFO_KEY = "action_mask"


class AppendedMask(gym.Wrapper[Any, Any, Any, Any]):
    """Ends each observation with the mask of the first `size` actions, so that simulators carry both."""

    def __init__(self, env: gym.Env[Any, Any], size: int) -> None:
        super().__init__(env)
        self.size, width = size, gym.spaces.flatdim(env.observation_space) + size
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (width,), np.float32)

    def reset(self, **settings: Any) -> tuple[Any, dict[str, Any]]:
        seen, info = self.env.reset(**settings)
        return self._joined(seen, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        seen, reward, terminated, truncated, info = self.env.step(action)
        return self._joined(seen, info), reward, terminated, truncated, info

    def _joined(self, seen: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        mask = np.asarray(info.get(INFO_KEY, ()), bool)[: self.size]
        # A policy must act, even where the task gives no mask or allows none of the actions that it knows.
        return np.concatenate([seen, mask if mask.any() else np.ones(self.size)]).astype(np.float32)
