"""Arrays that are longer or shorter than the steps: one more observation, or one value, for each episode."""

import numpy as np

from offpath_bench.data.logs.roles import FLAGS
from offpath_bench.data.logs.rows import above, changes, stretches
from offpath_bench.support.errors import UserError

# For each role, its columns by their names.
Columns = dict[str, dict[str, np.ndarray]]
NEXT = {"observation": "next_observation", "action_mask": "next_action_mask"}


def even_out(columns: Columns, splits: dict[str, np.ndarray]) -> int:
    """Give every column one row a step, and return their number."""
    name, cells = next(iter(columns.get("reward", columns["action"]).items()))
    if not cells.ndim:
        raise UserError(f"{name!r} is a single value; it must have one row a step")
    count = len(cells)
    if count and (split := _split(splits, count)):
        columns["episode"] = {split[0]: stretches(split[1])}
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


def _split(splits: dict[str, np.ndarray], count: int) -> tuple[str, np.ndarray] | None:
    """The array that holds the episodes' lengths, or the indices between them, and their last rows."""
    for name, cells in splits.items():
        if cells.ndim == 1 and cells.dtype.kind in "iu" and 0 < len(cells) < count:
            stops = cells.cumsum() if "len" in name.lower() else np.append(cells[cells < count], count)
            if stops[-1] == count and (np.diff(stops.astype(int), prepend=-1) > 0).all():
                return name, np.isin(np.arange(1, count + 1), stops)
    return None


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
