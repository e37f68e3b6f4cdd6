"""Where a policy's actions differ from the logged ones: the columns along which that varies most."""

from collections.abc import Iterator
from heapq import nlargest
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, stats

from offpath_bench.data.logs.dataset import Steps, step_numbers
from offpath_bench.data.logs.translation import Columns, as_frame, image_names
from offpath_bench.selection.page.bands import Bands
from offpath_bench.selection.page.differences import Difference

MAX_COLUMNS, MAX_PLACES = 3, 8
STEP = "step of the episode"
# Of the difference's variance. A column that explains less is not worth reading.
MIN_EXPLAINED = 0.01
# That any column which has no bearing is shown, were the steps independent.
CHANCE = 0.05


class Place(NamedTuple):
    name: str
    steps: int
    description: str


class Breakdown(NamedTuple):
    column: str
    places: list[Place]
    # The bands that are not among `places`.
    left_out: int


def breakdowns(difference: Difference, steps: Steps, columns: Columns) -> list[Breakdown]:
    """By the observation columns that explain most, and then by the step of the episode."""
    variance = _Variance(difference.changes(), CHANCE / (len(columns.observation_names) + 1))
    scored = ((variance.explained(each), each) for each in _observation_bands(steps, columns))
    best, ages = nlargest(MAX_COLUMNS, scored, key=lambda each: each[0]), step_numbers(steps.ends)
    by_step = Bands.of(STEP, ages, is_category=False)
    return [
        _breakdown(difference, bands, variance.between(bands))
        for explained, bands in [*best, (variance.explained(by_step), by_step)]
        if explained >= MIN_EXPLAINED
    ]


class _Variance:
    """A one-way analysis of the variance of each step's change, which is a dense or a sparse vector."""

    def __init__(self, changes: Any, chance: float) -> None:
        self.changes, self.chance, self.steps = changes, chance, changes.shape[0]
        self.mean = changes.sum(axis=0) / self.steps
        squares = (changes * changes).sum()
        total = squares - self.steps * self.mean @ self.mean
        # Rounding alone leaves a little of a change that is the same everywhere.
        self.total = total if total > 1e-9 * squares else 0.0

    def between(self, bands: Bands) -> np.ndarray:
        """Each band's part in the sum of squares between the bands."""
        members = sparse.csc_array((np.ones(self.steps), bands.codes, np.arange(self.steps + 1)))
        sums, sizes = members @ self.changes, np.bincount(bands.codes)
        return (sums * sums).sum(axis=1) / sizes - 2 * (sums @ self.mean) + sizes * (self.mean @ self.mean)

    def explained(self, bands: Bands) -> float:
        """The share beyond what so many bands would explain by chance, or 0 if it may all be chance."""
        count = int(bands.codes.max()) + 1
        if not (self.total and 1 < count < self.steps):
            return 0.0
        share = self.between(bands).sum() / self.total
        if stats.beta.sf(share, (count - 1) / 2, (self.steps - count) / 2) > self.chance:
            return 0.0
        return float(1 - (1 - share) * (self.steps - 1) / (self.steps - count))


def _observation_bands(steps: Steps, columns: Columns) -> Iterator[Bands]:
    frame, names = as_frame(steps.observations, None, columns), columns.observation_names
    pictured = image_names(columns).values()
    for name, each in zip(names, columns.encoding.inputs_for(names), strict=True):
        if name not in pictured:
            yield Bands.of(name, frame[name].to_numpy(), bool(each.categories))


def _breakdown(difference: Difference, bands: Bands, weights: np.ndarray) -> Breakdown:
    shown = np.argsort(-weights, kind="stable")[:MAX_PLACES]
    rows = {
        band: np.flatnonzero(bands.codes == band) for band in (shown if bands.is_category else sorted(shown))
    }
    places = [Place(bands.name(band), len(own), difference.describe(own)) for band, own in rows.items()]
    return Breakdown(bands.column, places, len(weights) - len(shown))
