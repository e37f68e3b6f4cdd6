"""How a user's columns become a policy's input, and its choices the user's labels. Plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

Label = str | int | float


@dataclass(frozen=True)
class Input:
    """One observation column. With neither field, it is a number that is used as it is."""

    # It becomes one-hot over these. None among them is the category of a missing value.
    categories: tuple[Label | None, ...] = ()
    # It becomes two numbers: itself, with this in place of a missing value, and 1 where it was missing.
    fill: float | None = None

    def encoded_names(self, name: str) -> list[str]:
        if self.categories:
            return [f"{name} is missing" if each is None else f"{name}={each}" for each in self.categories]
        return [name] if self.fill is None else [name, f"{name} is missing"]


@dataclass(frozen=True)
class Encoding:
    # One for each observation column, or none if all are used as they are.
    inputs: tuple[Input, ...] = ()
    # For each discrete action, what the action columns hold. Empty if one column holds its index.
    choices: tuple[tuple[Label, ...], ...] = ()

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> Self:
        if not stored:
            return cls()
        inputs = tuple(Input(tuple(each["categories"]), each["fill"]) for each in stored["inputs"])
        return cls(inputs, tuple(map(tuple, stored["choices"])))

    def __bool__(self) -> bool:
        return bool(self.inputs or self.choices)

    def inputs_for(self, names: Sequence[str]) -> tuple[Input, ...]:
        return self.inputs or (Input(),) * len(names)

    def encoded_names(self, names: Sequence[str]) -> list[str]:
        pairs = zip(names, self.inputs_for(names), strict=True)
        return [encoded for name, each in pairs for encoded in each.encoded_names(name)]
