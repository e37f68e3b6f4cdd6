"""A finished selection, as a user's program sees it."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from offpath_bench.runs.trained import TrainedRun
from offpath_bench.selection.outcome import Outcome


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    # The candidates, from the chosen one down.
    table: pd.DataFrame
    best: TrainedRun
    # "better", "worse", "undecided" or "unsupported".
    verdict: str
    explanation: str
    # What `evaluate` gives for `best`, with the same gamma, horizon and seed.
    estimates: pd.DataFrame

    @classmethod
    def _of(cls, outcome: Outcome) -> Self:
        explanation = f"{outcome.advice} {outcome.verdict.sentence}"
        return cls(
            outcome.table(), TrainedRun(outcome.best), outcome.verdict.word, explanation, outcome.estimates()
        )

    def __repr__(self) -> str:
        return f"<Selection: {self.explanation}>"
