"""Which observations lie far from all those of a log."""

import numpy as np
import torch
from torch import Tensor

from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.images import Images
from offpath_bench.data.seeing import Components
from offpath_bench.data.statistics import Statistics

MAX_REFERENCES = 50_000
# The most rows on either side of one table of distances.
AT_ONCE = 1000
# The data's own rows are this often near, before the margin.
OWN_SHARE, MARGIN = 0.99, 1.25
# In standard deviations. Nothing closer is far, however dense the data is.
MIN_DISTANCE = 0.25
MIN_UNITS = 10


class Nearness:
    """A sample of the logged observations, and how far one usually lies from the nearest other."""

    def __init__(self, steps: Steps) -> None:
        total = len(steps.observations)
        rows = np.random.default_rng(0).choice(total, min(total, MAX_REFERENCES), replace=False)
        self.components = Components(steps.observations, steps.images)
        sample = self.components.vectors(steps.observations[rows], steps.images).double()
        statistics = Statistics.of(sample)
        # By its own deviation, a rare category would outweigh every other column.
        is_flag = ((sample == 0) | (sample == 1)).all(0)
        self.mean, self.std = statistics.mean, statistics.std.masked_fill(is_flag, 0.5)
        self.references = (sample - self.mean) / self.std
        own = self._own_distances(torch.from_numpy(_units(steps)[rows]))
        self.radius = (
            max(MARGIN * own.quantile(OWN_SHARE).item(), MIN_DISTANCE) if total > 1 else MIN_DISTANCE
        )

    def is_far(self, observations: np.ndarray, images: Images) -> np.ndarray:
        parts = self.components.vectors(observations, images).split(AT_ONCE)
        return np.concatenate([self._is_far((each - self.mean) / self.std) for each in parts])

    def _is_far(self, queries: Tensor) -> np.ndarray:
        """Most rows find a near one among the first references, and are then compared no further."""
        far = torch.ones(len(queries), dtype=torch.bool)
        for references in self.references.split(AT_ONCE):
            far[far.clone()] = torch.cdist(queries[far], references).amin(1) > self.radius
            if not far.any():
                break
        return far.numpy()

    def _own_distances(self, units: Tensor) -> Tensor:
        queries, own = self.references[:AT_ONCE], units[:AT_ONCE, None]
        nearest = [
            torch.cdist(queries, references).masked_fill_(own == theirs, torch.inf).amin(1)
            for references, theirs in zip(self.references.split(AT_ONCE), units.split(AT_ONCE), strict=True)
        ]
        return torch.stack(nearest).amin(0)


def _units(steps: Steps) -> np.ndarray:
    """Rows of one group or episode are far more alike than new rows will be, so they are not compared."""
    for units in (steps.groups, steps.ends.cumsum() - steps.ends):
        if units is not None and np.bincount(units).max() <= len(units) / MIN_UNITS:
            return units
    return np.arange(len(steps.ends)) * MIN_UNITS // len(steps.ends)
