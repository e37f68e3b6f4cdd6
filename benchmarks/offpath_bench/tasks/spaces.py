"""The shapes of a policy's inputs and outputs, as plain data that loads without torch."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, Space


@dataclass(frozen=True, kw_only=True)
class Actions:
    """One of `choices`, counted from 0, or else a vector between `low` and `high`."""

    choices: int | None = None
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @classmethod
    def of(cls, space: Space[Any]) -> Self | None:
        """None for a space that no algorithm takes."""
        if isinstance(space, Discrete) and space.start == 0:
            return cls(choices=int(space.n))
        if isinstance(space, Box) and len(space.shape) == 1 and space.is_bounded():
            return cls.between(space.low, space.high)
        return None

    @classmethod
    def between(cls, low: Any, high: Any) -> Self:
        low, high = (tuple(np.asarray(each, np.float32).tolist()) for each in (low, high))
        return cls(low=low, high=high)

    @property
    def width(self) -> int:
        return len(self.low) or 1

    def gym_space(self) -> Space[Any]:
        if self.choices:
            return Discrete(self.choices)
        return Box(np.array(self.low, np.float32), np.array(self.high, np.float32))

    def __str__(self) -> str:
        if self.choices:
            return f"discrete, one of {self.choices}"
        if self.width > 1 and len(set(self.low)) == len(set(self.high)) == 1:
            return f"continuous, {self.width} numbers from {self.low[0]:g} to {self.high[0]:g}"
        low, high = (",".join(f"{each:g}" for each in bound) for bound in (self.low, self.high))
        return f"continuous, from {low} to {high}"


@dataclass(frozen=True)
class Spaces:
    observation_size: int
    actions: Actions
    # The columns of the observations that stand for an image, each with the image's shape.
    images: tuple[tuple[int, tuple[int, ...]], ...] = ()

    @property
    def vector_size(self) -> int:
        return self.observation_size - len(self.images)

    @property
    def image_shapes(self) -> dict[str, tuple[int, ...]]:
        """By the keys under which a policy takes them."""
        return {image_key(place): shape for place, (_, shape) in enumerate(self.images)}

    @property
    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "images" or value}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        choices, low, high = (stored["actions"][key] for key in ("choices", "low", "high"))
        images = tuple((column, tuple(shape)) for column, shape in stored.get("images", ()))
        return cls(
            stored["observation_size"], Actions(choices=choices, low=tuple(low), high=tuple(high)), images
        )

    def fits(self, other: Self) -> bool:
        """Whether a policy for these can act in `other`, once its actions are clipped."""
        own, theirs = self.actions, other.actions
        alike = (self.observation_size, len(own.low)) == (other.observation_size, len(theirs.low))
        return alike and self.images == other.images and (own.choices or 0) <= (theirs.choices or 0)

    def __str__(self) -> str:
        images = "".join(f"an image of {' × '.join(map(str, shape))} and " for _, shape in self.images)
        return f"observations of {images}{self.vector_size} numbers, and actions that are {self.actions}"


def image_key(place: int) -> str:
    return f"pixels_{place + 1}" if place else "pixels"
