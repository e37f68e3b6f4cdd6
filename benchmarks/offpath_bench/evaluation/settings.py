"""How much is measured, as plain data that loads without torch."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from offpath_bench.support.settings import Settings

FQE_UPDATES, FQE_GAMMA = 20_000, 0.99
# Of a policy's rollouts.
EPISODES = 100
CONFOUNDING = (
    "If the logger acted on something that the observations do not show, every estimate is biased, "
    "and nothing here can tell."
)


@dataclass(frozen=True)
class Measurement:
    evaluations: int = 5
    evaluation_episodes: int = 10
    value_pairs: int = 20
    value_steps: int = 500


class FQE(Settings):
    """Fitted Q evaluation of each final policy. No updates turn it off."""

    updates: Annotated[int, Field(ge=0, le=1_000_000_000)] = FQE_UPDATES
    gamma: Annotated[float, Field(ge=0, lt=1)] = FQE_GAMMA


class Judging(Settings):
    """How a policy is compared with the logger."""

    gamma: Annotated[float, Field(ge=0, le=1)] = FQE_GAMMA
    horizon: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    # The most that a fit takes.
    updates: Annotated[int, Field(ge=1, le=1_000_000_000)] = FQE_UPDATES
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
