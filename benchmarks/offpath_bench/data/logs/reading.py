"""What a user may say about a source, beyond what it says itself."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from offpath_bench.support.errors import unknown
from offpath_bench.support.problems import checked
from offpath_bench.support.settings import Settings

ROLES = (
    "observation",
    "next_observation",
    "action",
    "reward",
    "terminated",
    "truncated",
    "done",
    "episode",
    "step",
    "time",
    "episode_start",
    "group",
    "action_mask",
    "next_action_mask",
    "propensity",
)
MAX_CHOICES = 100_000
# The square of a larger value would soon overflow float32 in a loss.
MAX_MAGNITUDE = 1e12

Ends = Literal["terminal", "cut"]
Layout = Literal["steps", "reset-first", "final-row", "late-reward", "autoreset", "held-flag"]
OVERRULED = "--layout overrules this"
Missing = Literal["error", "indicate"]


def _as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_names(value: Any) -> list[Any]:
    """Columns without a header are named by their positions."""
    return [str(each) if type(each) is int else each for each in _as_list(value)]


def _known_roles(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    for role in columns.keys() - ROLES:
        raise ValueError(unknown("role", role, ROLES))
    return columns


def _not_zero(scale: float) -> float:
    if not 1 / MAX_MAGNITUDE <= abs(scale) <= MAX_MAGNITUDE:
        raise ValueError(f"must be a number other than 0, within ±{MAX_MAGNITUDE:g}")
    return scale


Names = Annotated[list[str], BeforeValidator(_as_names)]
Bound = Annotated[
    list[Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]],
    Field(min_length=1),
    BeforeValidator(_as_list),
]


class Reading(Settings):
    # The names or shell patterns of a role's columns. An empty list says that it has none.
    columns: Annotated[dict[str, Names], AfterValidator(_known_roles)] = Field(default_factory=dict)
    decimal: Literal[".", ","] | None = None
    time_limit: Annotated[int, Field(ge=1, le=1_000_000_000)] | None = None
    discrete_actions: Annotated[int, Field(ge=1, le=MAX_CHOICES)] | None = None
    action_low: Bound | None = None
    action_high: Bound | None = None
    clip_actions: bool = False
    # What an end without a flag is. Left open, it is a cut, unless that loses most of the reward.
    ends: Ends | None = None
    # Which rows are steps. Left open, the data decides.
    layout: Layout | None = None
    categorical: Names = Field(default_factory=list)
    reward_scale: Annotated[float, AfterValidator(_not_zero)] = 1.0
    missing: Missing = "error"
    # In the time column's units, or in seconds for dates.
    max_gap: Annotated[float, Field(gt=0)] | None = None
    # Of arrays that have an axis for steps and one for envs or episodes.
    time_axis: Literal[0, 1] | None = None

    @model_validator(mode="after")
    def _one_action_space(self) -> Self:
        if (self.action_low is None) != (self.action_high is None):
            raise ValueError("give both the low and the high bound of the actions, or neither")
        if self.discrete_actions and self.action_low:
            raise ValueError("give the number of discrete actions or the actions' bounds, not both")
        return self


def checked_reading(options: dict[str, Any]) -> Reading:
    return checked(Reading, options)
