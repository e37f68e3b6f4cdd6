"""From a policy's float32 actions to the members of another kind of `Box`. Loads without torch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Space


@dataclass(frozen=True)
class Rounding:
    dtype: np.dtype[Any]
    # The outermost float32 numbers in the box.
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def of(cls, space: Space[Any]) -> Self | None:
        """None for a space that is no box, and for a box of floats whose bounds float32 holds exactly."""
        if not isinstance(space, Box) or space.dtype is None:
            return None
        low, high = _inwards(space.low, np.inf), _inwards(space.high, -np.inf)
        if np.can_cast(np.float32, space.dtype) and (low == space.low).all() and (high == space.high).all():
            return None
        return cls(space.dtype, tuple(low.tolist()), tuple(high.tolist()))

    @property
    def is_whole(self) -> bool:
        return self.dtype.kind != "f"

    @property
    def uniform_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Uniform draws between these are still uniform once they are rounded."""
        margin = 0.5 if self.is_whole else 0.0
        return np.array(self.low, np.float32) - margin, np.array(self.high, np.float32) + margin

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        """The nearest members, in the box's dtype. Float32 holds each of them exactly."""
        nearest = np.rint(actions) if self.is_whole else np.asarray(actions, np.float32)
        return nearest.clip(self.low, self.high).astype(self.dtype)


def _inwards(bound: np.ndarray, towards: float) -> np.ndarray:
    rounded = bound.astype(np.float32)
    # As Python numbers, which compare a large integer with a float exactly.
    own, exact = rounded.astype(object), bound.astype(object)
    is_outside = own < exact if towards > 0 else own > exact
    return np.where(is_outside, np.nextafter(rounded, np.float32(towards)), rounded)
