"""Each episode's rows together, and in the order of time."""

import numpy as np
import pandas as pd

from offpath_bench.data.logs.rows import Rows, below, changes, combined_ids
from offpath_bench.support.errors import UserError

# Of neighbouring rows, this share must fall for a log to be newest first.
REVERSED_SHARE = 0.6
SECONDS_A_DAY = 86_400


def put_in_order(rows: Rows, parts_are_files: bool) -> None:
    """Afterwards, "episode" holds ids that no episode spans, whether or not the source has any."""
    values = rows.values
    for role in ("episode", "group"):
        if role in values and (values[role] < 0).any():
            names = " or ".join(map(repr, rows.names[role]))
            raise UserError(f"{rows.first(values[role] < 0)}, column {names} is empty or NaN")
    for role in ("step", "time"):
        if role in values:
            rows.refuse(~np.isfinite(values[role]), role, f"every row needs its {role}")
    ids = values["episode"] = _ids(rows, parts_are_files)
    named = rows.has_ids or "group" in values
    order = _by_step_numbers(ids, values["step"]) if named and "step" in values else None
    if order is None and "time" in values:
        order = _by_time(rows)
    elif order is None:
        order = _as_written(rows)
    if (np.diff(order) != 1).any():
        rows.take(order)


def _ids(rows: Rows, parts_are_files: bool) -> np.ndarray:
    values = rows.values
    named = [values[role] for role in ("episode", "group") if role in values]
    if not named:
        return values["part"]
    ids = combined_ids(*named)
    # A group has many episodes, so by itself it joins nothing.
    joinable = rows.has_ids or (parts_are_files and values.keys() & {"step", "time"})
    warnings = rows.warnings if parts_are_files else []
    shared = not values["part"][-1] or (joinable and _parts_share_ids(rows, ids, warnings))
    return ids if shared else combined_ids(ids, values["part"])


def _parts_share_ids(rows: Rows, ids: np.ndarray, warnings: list[str]) -> bool:
    """Whether an id means one episode in all parts, rather than each part counting its own."""
    values, parts = rows.values, rows.values["part"]
    own = combined_ids(ids, parts)
    if own.max() == ids.max():
        return True
    first_ids = ids[np.flatnonzero(np.diff(parts, prepend=-1))]
    restarting = (first_ids == first_ids[0]).all()
    if (clock := values.get("step", values.get("time"))) is None:
        shared = not restarting and changes(ids).sum() == len(np.unique(ids))
    else:
        times = pd.factorize(clock)[0]
        shared = combined_ids(ids, times).max() == combined_ids(own, times).max()
        if "step" not in values:
            # Two machines may log at once, with the same ids.
            order = np.lexsort((clock, ids))
            shared &= not restarting or changes(own[order]).sum() == own.max() + 1
    if not shared:
        warnings.append("the same episode ids occur in several files; each file's are taken as its own")
    elif restarting and "step" not in values:
        warnings.append(
            "the same episode ids occur in several files, and are taken as the same episodes. "
            "If each file counts its own, name the file too, as in --column episode=file,episode"
        )
    return bool(shared)


def _by_step_numbers(ids: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
    """The rows' order, if the steps count in ones. Clock times could zip two episodes together."""
    order = np.lexsort((steps, ids))
    rises = np.diff(steps[order])[np.diff(ids[order]) == 0]
    return order if len(rises) and rises.all() and np.median(rises) == 1 else None


def _as_written(rows: Rows) -> np.ndarray:
    ids, order = rows.values["episode"], np.arange(len(rows))
    if "step" in rows.values and runs_backwards(ids, rows.values["step"]):
        rows.warnings.append("the step numbers fall, so the rows are read from the bottom up")
        order = order[::-1]
    runs = changes(ids).sum()
    if runs == len(np.unique(ids)):
        return order
    if runs <= len(ids) / 2:
        # Files that were joined end to end. To part an episode costs a step; to join two would invent one.
        if rows.has_ids:
            rows.warnings.append(
                "episode ids come back after other episodes; each stretch is an episode of its own"
            )
        return order
    rows.warnings.append(
        "the episodes' rows are interleaved; they were gathered, and taken to be in time order"
    )
    return order[np.argsort(ids[order], kind="stable")]


def runs_backwards(ids: np.ndarray, times: np.ndarray) -> bool:
    order = np.argsort(ids, kind="stable")
    rises = np.diff(times[order])[np.diff(ids[order]) == 0]
    return bool((rises < 0).sum() > REVERSED_SHARE * np.count_nonzero(rises))


def _by_time(rows: Rows) -> np.ndarray:
    ids, times = rows.values["episode"], rows.values["time"]
    written = np.arange(len(rows))[:: -1 if runs_backwards(ids, times) else 1]
    written = written[np.argsort(ids[written], kind="stable")]
    ids, times = ids[written], times[written]
    falls = np.append(False, (np.diff(times) < 0) & (np.diff(ids) == 0))
    if not falls.any():
        return written
    # Episodes that are written one by one, each up to its flag, may overlap in time.
    starts = below(rows.flagged[written]) | rows.marked("episode_start")[written]
    if not rows.has_ids and starts[falls].mean() > 0.8 and starts.mean() < 1 / 2:
        return written[np.lexsort((times, np.cumsum(starts), ids))]
    order = np.lexsort((times, ids))
    if _restarts(ids, times, falls, order):
        return written
    if 0 <= times.min() <= times.max() < SECONDS_A_DAY and _passes_midnight(times, falls):
        raise UserError(
            f"at {rows.place(written[falls.argmax()])} the time of day starts again. "
            "Name the date too, as in --column time=date,time"
        )
    return written[order]


def _restarts(ids: np.ndarray, times: np.ndarray, falls: np.ndarray, order: np.ndarray) -> bool:
    """Whether the clock goes back for each episode, so that sorting would zip episodes together."""
    starts = falls | np.append(True, np.diff(ids) != 0)
    runs = np.cumsum(starts)
    switches = np.count_nonzero((np.diff(runs[order]) != 0) & (np.diff(ids[order]) == 0))
    if switches <= 2 * falls.sum() or not len(rises := np.diff(times)[~starts[1:]]):
        return False
    # Long stretches that overlap, and do not mesh into one regular clock.
    merged = np.diff(times[order])[np.diff(ids[order]) == 0]
    if falls.mean() < 1 / 5 and switches > 3 * falls.sum() and not np.allclose(merged, np.median(merged)):
        return True
    since_first = times - pd.Series(times).groupby(ids).transform("min").to_numpy()
    near_first = (since_first == 0) | (since_first < np.quantile(rises, 0.25) / 3)
    return bool(near_first[starts & np.isin(ids, ids[falls])].mean() > 0.8)


def _passes_midnight(times: np.ndarray, falls: np.ndarray) -> bool:
    return bool((np.diff(times)[falls[1:]] < -SECONDS_A_DAY / 2).all())
