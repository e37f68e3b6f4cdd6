"""How a behaviour policy departs from its expert. Loads without torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mixture:
    """`noise` is a standard deviation, in half ranges."""

    random_share: float
    noise: float

    @property
    def needs_expert(self) -> bool:
        return self.random_share < 1
