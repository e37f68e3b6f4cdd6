"""Ends that no flag marks: a new id or file, a first step's flag, and gaps in the steps or the time."""

import numpy as np

from offpath_bench.data.logs.episodes.ordering import runs_backwards
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.rows import Rows, above, below, changes, stretches
from offpath_bench.support.errors import UserError

BLOCK_VALUES = 500_000
# On a regular clock, a rise of this many usual ones is a gap.
GAP = 1.5
# On an irregular clock it takes this many times the 90th percentile of the rises.
IRREGULAR_GAP = 10


def mark_breaks(rows: Rows, parts_are_files: bool, reading: Reading) -> None:
    values = rows.values
    values["last"], values["gap"] = changes(values["episode"]), np.zeros(len(rows), bool)
    if parts_are_files and not rows.has_ids:
        _join_files(rows)
    if "episode_start" in values and "episode_start" not in reading.columns:
        _doubt_starts(rows)
    values["last"] |= above(rows.marked("episode_start"))
    if reading.time_limit == 1 and reading.ends == "terminal":
        # Each row is an episode, whatever the clock says.
        values["last"][:] = True
    if "step" in values:
        _break_at_steps(rows)
    if "time" in values:
        _break_at_times(rows, reading.max_gap)
    for name, times in rows.clocks.items():
        _point_out_clock(rows, name, times[values["row"]])


def leads_on(observations: np.ndarray, following: np.ndarray) -> np.ndarray:
    """For each row, whether its next observation is the observation of a row just below it."""
    size = max(BLOCK_VALUES // observations.shape[1], 1)
    first, second = following[:-1], observations[1:]
    blocks = [
        np.isclose(first[start : start + size], second[start : start + size], 1e-6, 0, equal_nan=True).all(1)
        for start in range(0, len(first) + 1, size)
    ]
    return np.concatenate([*blocks, [False]])


def announce(rows: Rows, breaks: np.ndarray, sign: str) -> None:
    if breaks.any():
        rows.warnings.append(f"{breaks.sum():,} episodes end where {sign}, first at {rows.first(breaks)}")


def _rises(clock: np.ndarray) -> np.ndarray:
    return np.diff(clock, append=clock[-1])


def _join_files(rows: Rows) -> None:
    """An episode runs on into the next file only where something shows that it does."""
    values = rows.values
    between, inside = values["last"] & ~rows.flagged, ~rows.ending
    between &= changes(values["part"]) & ~changes(values.get("group", np.zeros(len(rows))))
    if (clock := values.get("step", values.get("time"))) is not None and inside.any():
        joined = between & np.isclose(_rises(clock), np.median(_rises(clock)[inside]), 0.25, 0)
    elif "next_observation" in values:
        joined = between & leads_on(values["observation"], values["next_observation"])
    else:
        joined = between if "episode_start" in values else between & False
    values["last"] &= ~joined
    if rows.flagged.any():
        announce(rows, between & ~joined, "a file does, without a flag")
    elif joined.any():
        rows.warnings.append(
            f"{joined.sum():,} episodes run on into the next file, first at {rows.first(joined)}. "
            "If each file is an episode, give --column episode=file"
        )


def _doubt_starts(rows: Rows) -> None:
    """A column that only its name suggests must agree with the ids and the flags."""
    starts, last, flagged = rows.values["episode_start"], rows.values["last"], rows.flagged
    known = below(flagged | (last & rows.has_ids), rows.has_ids)
    all_known = rows.has_ids and flagged.any() and last[flagged].all()
    if (known.any() and starts[known].mean() < 0.9) or (all_known and starts[~known].any()):
        name = rows.names["episode_start"][0]
        rows.warnings.append(
            f"{name!r} does not agree with the ids and flags on where episodes start, so it is ignored. "
            f"To use it all the same, give --column episode_start={name}"
        )
        del rows.values["episode_start"]


def _break_at_steps(rows: Rows) -> None:
    values, inside, rises = rows.values, ~rows.ending, _rises(rows.values["step"])
    if inside.any():
        if "next_observation" not in values:
            _refuse_repeats(rows, inside, rises, "step number")
        stride = np.median(rises[inside])
        regular = np.isclose(rises[inside], stride).mean() > 1 / 2
        values["gap"] |= inside & regular & (rises > GAP * stride) & (rises > 0)
        announce(rows, values["gap"] | (inside & (rises <= 0)), "the step number skips or goes back")
    values["last"] |= rises <= 0


def _break_at_times(rows: Rows, max_gap: float | None) -> None:
    values, inside, rises = rows.values, ~rows.ending, _rises(rows.values["time"])
    if "step" not in values and (ties := inside & (rises == 0)).any():
        if not rows.has_ids and "next_observation" not in values:
            _refuse_repeats(rows, inside, rises, "time")
        rows.warnings.append(
            f"{ties.sum():,} rows have the time of the row below, first {rows.first(ties)}. They keep their "
            "order; if they are duplicates, remove them, and if they are parallel episodes, name the episode"
        )
    gaps = inside & (rises > (max_gap or _longest_step(rises[inside])))
    announce(rows, gaps, "the time has a gap" + ("" if max_gap else " (--max-gap sets how long one is)"))
    # Where nothing else parts the episodes, gaps do.
    values["gap" if rows.has_ids or rows.flagged.any() else "last"] |= gaps
    if "step" not in values:
        announce(rows, inside & (rises < 0), "the time starts again")
        values["last"] |= rises < 0


def _longest_step(rises: np.ndarray) -> float:
    if not len(rises := rises[rises > 0]):
        return np.inf
    # The lower median, which is a rise that occurs.
    stride = np.quantile(rises, 0.5, method="lower")
    regular = np.isclose(rises, stride, 0.25, 0).mean() > 0.6 and (rises < stride / GAP).mean() < 0.05
    return float(GAP * stride if regular else IRREGULAR_GAP * np.quantile(rises, 0.9, method="lower"))


def _refuse_repeats(rows: Rows, inside: np.ndarray, rises: np.ndarray, what: str) -> None:
    if (repeats := inside & (rises == 0)).sum() > inside.sum() / 3:
        raise UserError(
            f"{rows.place(repeats.argmax() + 1)} repeats the {what} of the row before. "
            "If several envs share the log, name their column too, as in --column episode=env,episode"
        )


def _point_out_clock(rows: Rows, name: str, times: np.ndarray) -> None:
    inside, rises = ~rows.ending, _rises(times)
    advice = f"If it is the time of the step, give --column time={name}"
    if (falls := inside & (rises < 0)).any():
        where = "throughout" if runs_backwards(stretches(~inside), times) else f"after {rows.first(falls)}"
        rows.warnings.append(f"the column {name!r} runs backwards {where}, and is not heeded. {advice}")
    elif (gaps := inside & (rises > _longest_step(rises[inside]))).any():
        rows.warnings.append(
            f"the column {name!r} has {gaps.sum():,} gaps within episodes, "
            f"first after {rows.first(gaps)}. {advice}"
        )
