"""Which episodes of a log a policy has learned from, or was chosen on, whatever file they now come in."""

import hashlib

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from offpath_bench.data.logs.dataset import Steps

# "prints" has a checksum of each episode of the logs behind a run, in their order, and "used" marks the seen.
Seen = dict[str, np.ndarray]

MAX_RUN = 64
DISTINCT_SHARE = 0.999
# More than chance: so many times the expected count, and so many of its deviations.
SURPLUS, DEVIATIONS = 1.3, 4


def with_seen(earlier: Seen, steps: Steps, used: np.ndarray | None = None) -> Seen:
    """`used` marks episodes of `steps`, by default all."""
    prints = _prints(steps)
    own = {"prints": prints, "used": np.ones(len(prints), bool) if used is None else used}
    if not earlier:
        return own
    places = _places(earlier["prints"], prints)
    marks = earlier["used"].copy()
    marks[places[(places >= 0) & own["used"]]] = True
    updated = {"prints": earlier["prints"], "used": marks}
    return {name: np.concatenate([updated[name], own[name][places < 0]]) for name in own}


def episodes_seen(seen: Seen, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """For each episode: whether it was in those logs, and whether it was used."""
    places = _places(seen["prints"], _prints(steps))
    return places >= 0, (places >= 0) & seen["used"][places]


def _prints(steps: Steps) -> np.ndarray:
    """Rewards are left out, so that another scale hides no episode."""
    starts, observations = steps.lengths.cumsum()[:-1], steps.by_content(steps.observations)
    episodes = zip(np.split(observations, starts), np.split(steps.actions, starts), strict=True)
    digests = (
        hashlib.blake2b(own.tobytes() + actions.tobytes(), digest_size=8).digest()
        for own, actions in episodes
    )
    return np.frombuffer(b"".join(digests), np.uint64)


def _places(known: np.ndarray, prints: np.ndarray) -> np.ndarray:
    """Each episode's index in `known`, or -1.

    With few states, new episodes equal old ones by chance. So an equal one counts only in a run of them, or
    if there are more than chance explains, as in a table that was sorted or filtered.
    """
    places = _in_runs(known, prints)
    rest, free = np.flatnonzero(places < 0), np.setdiff1d(np.arange(len(known)), places)
    values, counts = np.unique(known, return_counts=True)
    # Good and Turing's chance that a new episode equals one that occurred once.
    expected = len(rest) * 2 * (counts == 2).sum() / len(known)
    found = np.isin(prints[rest], np.intersect1d(values[counts == 1], known[free])).sum()
    is_reordered = np.array_equal(np.sort(prints[rest]), np.sort(known[free]))
    if is_reordered or found > SURPLUS * expected + DEVIATIONS * expected**0.5 + (counts > 1).any():
        paired = _occurrences(known[free]).get_indexer(_occurrences(prints[rest]))
        places[rest[paired >= 0]] = free[paired[paired >= 0]]
    return places


def _occurrences(prints: np.ndarray) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([prints, pd.Series(prints).groupby(prints).cumcount()])


def _in_runs(known: np.ndarray, prints: np.ndarray) -> np.ndarray:
    """A run has twice the length that tells the known ones apart."""
    length = 1
    while length < MAX_RUN and len(np.unique(runs := _runs(known, length))) < DISTINCT_SHARE * len(runs):
        length *= 2
    length = min(2 * length, len(known)) if length > 1 else 1
    own, theirs, places = _runs(known, length), _runs(prints, length), np.full(len(prints), -1)
    order = own.argsort(kind="stable")
    found = order[own.searchsorted(theirs, sorter=order).clip(max=len(own) - 1)]
    (starts,) = (own[found] == theirs).nonzero()
    for offset in range(length):
        places[starts + offset] = found[starts] + offset
    return places


def _runs(prints: np.ndarray, length: int) -> np.ndarray:
    """A checksum of each `length` consecutive episodes."""
    if len(prints) < length:
        return prints[:0]
    return sliding_window_view(prints, length) @ np.arange(1, 2 * length, 2, dtype=np.uint64) ** 7
