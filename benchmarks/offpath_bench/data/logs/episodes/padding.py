"""Rows that were never filled: a buffer's tail, or the rest of an episode's fixed length."""

from typing import Literal

import numpy as np

from offpath_bench.data.logs.reading import OVERRULED
from offpath_bench.data.logs.rows import Rows, below, changes


def leave_out_padding(rows: Rows, of: Literal["part", "episode"]) -> None:
    ends = changes(rows.values[of])
    idle = (np.nan_to_num(rows.values["reward"]) == 0) & ~rows.flagged
    chosen = rows.marked("padding") | _zeros(rows, idle, ends, of) | _repeats(rows, idle, ends)
    if chosen.any() and not chosen.all():
        rows.warnings.append(
            f"{chosen.sum():,} rows are taken as padding, first {rows.first(chosen)} ({OVERRULED})"
        )
        rows.leave_out(chosen, "that were never filled")


def _zeros(rows: Rows, idle: np.ndarray, ends: np.ndarray, of: str) -> np.ndarray:
    """Zeros can be a real step too, so they count only where the data has few like them elsewhere."""
    blank = _blank(rows, _blank(rows, idle, "action"), "next_observation")
    if not blank.any():
        return blank
    empty = _blank(rows, blank, "observation")
    # A state that is counted may come to rest at 0, and a measured one does not.
    sample = rows.values["observation"][~empty][:1000]
    measured = len(np.unique(sample, axis=0)) > len(sample) / 2 and (sample % 1 > 0).any()
    # With one more observation than steps, the first row of the padding has the final one.
    blank = empty | (blank & measured & ("next_observation" in rows.values))
    runs = _Runs(rows, blank, ends)
    unusual = runs.lengths > (2 * runs.longest_inside + 5 if runs.longest_inside else 1)
    # After a flag, nothing more of the same episode can follow.
    past_the_end = runs.after_flag & (of == "episode" or not (runs.longest_inside or rows.has_ids))
    never_set = rows.lacks("observation")[runs.ends]
    return runs.rows(past_the_end | (unusual & (measured or of == "part")) | never_set)


def _repeats(rows: Rows, idle: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Episodes that are filled up, after their flag, with one row over and over."""
    repeated = idle.copy()
    for role in ("action", "observation"):
        index = np.flatnonzero(repeated & ~ends)
        repeated[index] = (rows.values[role][index] == rows.values[role][index + 1]).all(1)
    runs = _Runs(rows, repeated, ends)
    tails = runs.marked & runs.trailing & runs.after_flag
    return runs.rows(tails & (runs.lengths[tails].max(initial=0) > runs.longest_inside + 2))


class _Runs:
    """The stretches of rows that are all marked or all unmarked, within each part or episode."""

    def __init__(self, rows: Rows, marks: np.ndarray, ends: np.ndarray) -> None:
        self.ends = ends | changes(marks)
        self.lengths = np.diff(np.flatnonzero(self.ends), prepend=-1)
        self.marked, self.trailing = marks[self.ends], ends[self.ends]
        self.longest_inside = self.lengths[self.marked & ~self.trailing].max(initial=0)
        self.after_flag = below(rows.flagged & ~ends)[below(self.ends, True)]

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """Those of the chosen runs that are marked, and come last."""
        return (chosen & self.marked & self.trailing).repeat(self.lengths)


def _blank(rows: Rows, among: np.ndarray, role: str) -> np.ndarray:
    blank, labels = among.copy(), rows.labels[role.removeprefix("next_")]
    for index, column in enumerate(rows.values[role].T if role in rows.values else ()):
        zero = 0 if index not in labels else labels[index].index(0) if 0 in labels[index] else np.nan
        blank[blank] = (column[blank] == zero) | np.isnan(column[blank])
    return blank
