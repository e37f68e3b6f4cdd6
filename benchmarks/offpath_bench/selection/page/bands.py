"""A column's rows in groups that have a name: its categories, or bands of its numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from offpath_bench.support.wording import label, number

BANDS = 5
# Rarer categories are taken together.
MIN_STEPS = 10


@dataclass(frozen=True, eq=False)
class Bands:
    column: str
    values: np.ndarray
    # Each row's band, counted from 0 without a gap. Missing values come last.
    codes: np.ndarray
    is_category: bool

    @classmethod
    def of(cls, column: str, values: np.ndarray, is_category: bool) -> Self:
        is_known = ~pd.isna(values)
        known = (_categories if is_category else _quantiles)(values[is_known])
        codes = np.full(len(values), known.max(initial=0) + 1)
        codes[is_known] = known
        return cls(column, values, (np.bincount(codes) > 0).cumsum()[codes] - 1, is_category)

    def name(self, band: int) -> str:
        column, values = label(self.column), pd.unique(self.values[self.codes == band])
        if pd.isna(values[0]):
            return f"{column} is missing"
        if len(values) == 1:
            return f"{column} = {label(values[0])}"
        if self.is_category:
            return f"{column} is one of {len(values):,} rare values"
        ends = float(values.min()), float(values.max())
        # Enough digits to tell the ends apart.
        digits = 3 + max(int(np.log10(max(map(abs, ends)) / (ends[1] - ends[0]))), 0)
        low, high = (number(each, digits=digits) for each in ends)
        return f"{column} from {low} to {high}"


def _categories(values: np.ndarray) -> np.ndarray:
    codes, found = pd.factorize(values)
    return np.where(np.bincount(codes)[codes] < MIN_STEPS, len(found), codes)


def _quantiles(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    if len(distinct := pd.unique(ordered)) <= BANDS:
        return distinct.searchsorted(values)
    edges = ordered[np.arange(1, BANDS + 1) * len(values) // BANDS - 1]
    # A value that fills a band, such as a zero or a cap, shares it with no other.
    filling = edges[1:][edges[1:] == edges[:-1]]
    return edges.searchsorted(values) + filling.searchsorted(values, "right")
