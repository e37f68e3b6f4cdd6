"""Rows that were never filled: a buffer's tail, or the rest of an episode's fixed length."""

from typing import Literal

import numpy as np

from offpath_bench.data.logs.dataset import step_numbers
from offpath_bench.data.logs.reading import OVERRULED
from offpath_bench.data.logs.rows import Rows, below, changes, stretches


def leave_out_padding(rows: Rows, of: Literal["part", "episode"]) -> None:
    """Zeros can be a real step too, so they count only where the data has few like them elsewhere."""
    values, blank = rows.values, _blank(rows)
    if not blank.any() or blank.all():
        return
    ends = changes(values[of])
    run_ends = ends | changes(blank)
    runs, lengths = stretches(run_ends), step_numbers(run_ends)[run_ends]
    is_blank, trailing = blank[run_ends], ends[run_ends]
    after_flag = below(rows.flagged & ~ends)[below(run_ends, True)]
    longest_inside = lengths[is_blank & ~trailing].max(initial=0)
    unusual = lengths > (2 * longest_inside + 5 if longest_inside else 1)
    # A state that is counted may come to rest at 0.
    measured = (values["observation"][:1000] % 1 > 0).any()
    # After a flag, nothing more of the same episode can follow.
    past_the_end = after_flag & (of == "episode" or not (longest_inside or rows.has_ids))
    unfilled = past_the_end | (unusual & (measured or of == "part")) | rows.lacks("observation")[run_ends]
    padding = is_blank & trailing & unfilled
    if (chosen := padding[runs]).any():
        rows.warnings.append(
            f"{chosen.sum():,} rows of zeros or NaN are taken as unfilled, first {rows.first(chosen)} "
            f"({OVERRULED})"
        )
        rows.leave_out(chosen, "that were never filled")


def _blank(rows: Rows) -> np.ndarray:
    blank = (np.nan_to_num(rows.values["reward"]) == 0) & ~rows.flagged
    for role in ("action", "observation", "next_observation"):
        labels = rows.labels[role.removeprefix("next_")]
        for index, column in enumerate(rows.values[role].T if role in rows.values else ()):
            zero = 0 if index not in labels else labels[index].index(0) if 0 in labels[index] else np.nan
            blank[blank] = (column[blank] == zero) | np.isnan(column[blank])
    return blank
