"""A log together with the truth that an estimate from it is judged against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# From rows in the log's observation columns to a DataFrame that has the log's action columns.
Rule = Callable[[pd.DataFrame], Any]

# For logs without flags. Left to guess, the reader suspects that a first row without reward is a reset.
ENDING_IN_OUTCOMES = {"ends": "terminal", "layout": "steps"}


class Gain(NamedTuple):
    """A rule's true value less the logger's, and the standard error of that, which is 0 if it is exact."""

    value: float
    error: float


@dataclass(frozen=True, kw_only=True)
class Case:
    """`load_logs(frame, **reading)` reads the log.

    Values are expected returns from the start distribution, at `gamma`, over the number of steps that is
    passed. `optimum` may act on the step's number, which no rule sees. `worse` is a deterministic rule a
    little below the logger.
    """

    name: str
    traits: dict[str, str]
    frame: pd.DataFrame
    reading: dict[str, Any]
    gamma: float
    value_of: Callable[[Rule, int], float]
    gain_of: Callable[[Rule, int], Gain]
    logger_value: Callable[[int], float]
    optimum: Callable[[int], float] | None
    worse: Rule | None


def generator(family: str, number: int, tuning: bool, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, so that changing one part of a case redraws no other."""
    return np.random.default_rng([number, tuning, *f"{family}/{purpose}".encode()])


def case_name(family: str, number: int, tuning: bool) -> str:
    return f"{family}-{number:03}" + "-tuning" * tuning


def draw(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A choice for each row of probabilities, from one random number a row."""
    cumulative = chances.cumsum(1)
    return (cumulative <= rng.random((len(chances), 1)) * cumulative[:, -1:]).sum(1)


def choices_in(answer: pd.DataFrame, column: str, count: int) -> np.ndarray:
    """A rule's discrete actions. NumPy would take a wrong one, such as -1, for another."""
    chosen = np.asarray(answer[column])
    if not np.isin(chosen, np.arange(count)).all():
        raise ValueError(f"the rule's {column!r} must be a whole number from 0 to {count - 1}")
    return chosen.astype(int)
