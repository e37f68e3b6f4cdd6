"""Arrays that are longer or shorter than the steps: one more observation, or one value, for each episode."""

import re

import numpy as np

from offpath_bench.data.logs.columns.roles import FLAGS
from offpath_bench.data.logs.rows import above, changes, stretches
from offpath_bench.support.errors import UserError

# For each role, its columns by their names.
Columns = dict[str, dict[str, np.ndarray]]
LENGTHS = r"(?i).*(?:lengths|lens)"
NEXT = {"observation": "next_observation", "action_mask": "next_action_mask"}


def even_out(columns: Columns, splits: dict[str, np.ndarray]) -> int:
    """Give every column one row a step, and return their number."""
    name, cells = next(iter(columns.get("reward", columns["action"]).items()))
    if not cells.ndim:
        raise UserError(f"{name!r} is a single value; it must have one row a step")
    count = len(cells)
    _add_splits(columns, splits, count)
    uneven = [
        (role, each)
        for role, own in columns.items()
        for each, cells in own.items()
        if cells.shape[:1] != (count,)
    ]
    ends = _ends(columns, count) if uneven else np.zeros(0, bool)
    for role, each in uneven:
        cells = columns[role][each]
        if not cells.ndim:
            columns[role][each] = _spread(role, cells[None], np.arange(count) == count - 1)
        elif count and len(cells) - count in (1, ends.sum()) and role not in ("action", "propensity", *FLAGS):
            columns[role][each], following = _paired(cells, ends)
            if role in NEXT:
                columns.setdefault(NEXT[role], {}).setdefault(f"next {each}", following)
        elif count and len(cells) == ends.sum() and role in (*FLAGS, "episode", "group"):
            columns[role][each] = _spread(role, cells, ends)
        else:
            raise UserError(f"{each!r} has {len(cells):,} rows, and {name!r} has {count:,}")
    return count


def _add_splits(columns: Columns, splits: dict[str, np.ndarray], count: int) -> None:
    """The episodes' lengths, or the indices between them. They yield to flags that disagree."""
    flagged = _ends(columns, count) if splits else np.zeros(0, bool)
    has_extra = next(iter(columns["observation"].values())).shape[:1] != (count,)
    for name, cells in splits.items():
        is_length = re.fullmatch(LENGTHS, name)
        if (
            cells.dtype.kind not in "iuf"
            or (cells % 1 != 0).any()
            or (name.endswith("indices") and not has_extra)
        ):
            continue
        if is_length and not cells.ndim and 0 < cells <= count:
            columns["padding"] = {name: np.arange(count) >= cells}
        elif cells.ndim == 1 and 0 < len(cells) < count:
            stops = (
                cells.cumsum() if is_length else cells + ("end" in name.lower() and cells[-1] == count - 1)
            )
            ends = np.isin(np.arange(1, count + 1), [*stops, count])
            rising = (np.diff(stops.astype(int), prepend=-1) > 0).all()
            if (
                rising
                and stops[-1] <= count
                and (not is_length or stops[-1] == count)
                and ends[flagged].all()
            ):
                columns["episode"] = {name: stretches(ends)}
                return


def _ends(columns: Columns, count: int) -> np.ndarray:
    ends = np.arange(count) == count - 1
    for role in (*FLAGS, "episode", "episode_start"):
        for cells in columns.get(role, {}).values():
            if count and cells.size == count and cells.ndim:
                marks = changes(cells.ravel()) if role == "episode" else cells.ravel() == 1
                ends |= above(marks) if role == "episode_start" else marks
    return ends


def _spread(role: str, cells: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """An episode's flag belongs to its last row, and any other value to all of them."""
    spread = cells[stretches(ends)] if len(cells) > 1 else cells.repeat(len(ends), 0)
    if role in FLAGS:
        spread[~ends] = 0
    return spread


def _paired(cells: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(cells) - len(ends) == ends.sum() > 1:
        rows = np.arange(len(ends)) + stretches(ends)
        return cells[rows], cells[rows + 1]
    following = cells[1:]
    # With a single extra row, what follows an earlier end is a reset.
    if (resets := np.append(ends[:-1], False)).any():
        following = following.astype(object if cells.dtype == object else np.result_type(cells, np.float32))
        following[resets] = np.nan
    return cells[:-1], following
