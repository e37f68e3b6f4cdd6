"""From a source's parts to its rows: one checked array for each role."""

import re

import numpy as np
import pandas as pd

from offpath_bench.data.logs.columns.cells import read_times
from offpath_bench.data.logs.columns.parts import Parts, flat_names
from offpath_bench.data.logs.columns.roles import FLAGS, IDS, MASKS, VECTORS, like
from offpath_bench.data.logs.encoding import Label
from offpath_bench.data.logs.ledger import Ledger, Tally
from offpath_bench.data.logs.reading import MAX_MAGNITUDE
from offpath_bench.data.logs.rows import Rows, combined_ids
from offpath_bench.data.tables.labels import factorized, lookalikes
from offpath_bench.data.tables.table import is_ragged
from offpath_bench.support.errors import UserError, unknown

SWITCHES = (*FLAGS, "episode_start", "padding")
FLAG_RULE = "a flag must be 0, 1, true or false"
# As seconds since 1970, smaller numbers would lie before 1973. They may be durations.
EARLIEST_DATE = 1e8
COUNTDOWN = r"(?i)left|remain|until|time.?to|limit|out"


def gather(parts: Parts) -> Rows:
    """The parts' arrays are given up one by one, so that little is held twice."""
    if not parts:
        raise UserError("it has no steps")
    names, count = {role: flat_names(own) for role, own in parts.widths.items()}, parts.starts[-1]
    _require_widths(parts, names)
    values = {"row": np.arange(count), "part": np.arange(len(parts)).repeat(np.diff(parts.starts))}
    rows = Rows(values, names, {}, parts.place, Ledger(Tally()), _clocks(parts), parts.warnings)
    starts = np.cumsum([0, *parts.widths["observation"].values()]).tolist()
    rows.images = {starts[place]: store.images() for place, store in sorted(parts.selection.images.items())}
    declared = _declared_categorical(parts)
    _gather_vectors(
        parts, rows, [role for role in ("observation", "next_observation") if role in names], declared
    )
    _gather_vectors(parts, rows, ["action"], declared)
    for role in (role for role in names if role not in VECTORS):
        _gather_other(parts, rows, role)
    rows.ledger.read = Tally.of(values.setdefault("reward", np.zeros(count, np.float32)))
    # A row that is no step may leave its flags empty.
    is_step = ~rows.lacks("action") & ~rows.lacks("reward")
    for role in (role for role in SWITCHES if role in values):
        rows.refuse(rows.lacks(role) & is_step, role, FLAG_RULE)
        values[role] = values[role] == 1
    return rows


def _require_widths(parts: Parts, names: dict[str, list[str]]) -> None:
    width = len(names["observation"])
    if len(following := names.get("next_observation", names["observation"])) != width:
        raise UserError(f"its observations have {width} columns, and its next observations {len(following)}")
    for role, own in parts.widths.items():
        if role not in (*VECTORS, *MASKS) and max(own.values()) > 1:
            count, first = len(names[role]), names[role][0]
            raise UserError(f"the {role} must be one number a step, and it has {count}: {first!r}, ...")


def _declared_categorical(parts: Parts) -> set[str]:
    """The columns that --categorical names. One may be a single number of a vector."""
    widths = parts.widths["observation"] | parts.widths["action"]
    flat, found = flat_names(widths), set()
    for pattern in parts.selection.reading.categorical:
        whole = flat_names({name: widths[name] for name in like(list(widths), pattern)})
        if not (matching := whole or like(flat, pattern)):
            raise UserError(f"for --categorical: {unknown('observation or action column', pattern, flat)}")
        found |= set(matching)
    return found


def _joined(parts: Parts, role: str, name: str) -> np.ndarray:
    own = parts.cells[role].pop(name)
    if role in VECTORS and name not in parts.categorical and any(each.dtype == object for each in own):
        for start, cells in zip(parts.starts, own, strict=False):
            if cells.dtype != object and not np.isnan(cells).all():
                raise UserError(
                    f"column {name!r} holds numbers from {parts.place(start)} on, and words elsewhere"
                )
    return own[0] if len(own) == 1 else np.concatenate(own)


def _gather_vectors(parts: Parts, rows: Rows, roles: list[str], declared: set[str]) -> None:
    """A column and its next one share their labels."""
    names = rows.names[roles[0]]
    columns = [
        [each for name in parts.widths[role] for each in _joined(parts, role, name).T] for role in roles
    ]
    rows.values |= {role: np.empty((len(rows), len(names)), np.float32) for role in roles}
    labels: dict[int, list[Label]] = rows.labels.setdefault(roles[0], {})
    for index, name in enumerate(names):
        pair = [own.pop(0) for own in columns]
        if name in declared or any(each.dtype == object for each in pair):
            codes, labels[index] = factorized(np.concatenate(pair), parts.decimal, lookalikes(pair[0]))
            pair = np.split(np.where(codes < 0, np.nan, codes), len(pair))
        for role, cells in zip(roles, pair, strict=True):
            rows.values[role][:, index] = _within_range(rows, cells, rows.names[role][index])


def _gather_other(parts: Parts, rows: Rows, role: str) -> None:
    columns = {name: _joined(parts, role, name) for name in parts.widths[role]}
    if role in IDS:
        rows.values[role] = combined_ids(*(_ids(name, cells[:, 0]) for name, cells in columns.items()))
    elif role in ("time", "step"):
        rows.values[role] = read_times({name: cells[:, 0] for name, cells in columns.items()}, parts.place)
    elif role in (*SWITCHES, *MASKS):
        cells = np.hstack(list(columns.values()))
        cells = rows.values[role] = cells if role in MASKS else cells[:, 0]
        rows.refuse((cells != 0) & (cells != 1) & ~np.isnan(cells), role, FLAG_RULE)
        rows.values[role] = cells.astype(np.float16)
    else:
        ((name, cells),) = columns.items()
        if role == "reward" and (scale := parts.selection.reading.reward_scale) != 1:
            # Adding 0 turns a negated 0 into 0.
            cells = cells.astype(np.float64) * scale + 0.0
        rows.values[role] = _within_range(rows, cells[:, 0], name).astype(np.float32)


def _ids(name: str, cells: np.ndarray) -> np.ndarray:
    """Text is compared as it is written, but for spaces around it."""
    if cells.dtype.kind == "f" and (np.abs(cells) >= 2 / np.finfo(cells.dtype).eps).any():
        raise UserError(
            f"{name!r} holds ids as {cells.dtype}, which merges such large ones; store them as text"
        )
    codes, distinct = pd.factorize(cells)
    if cells.dtype != object:
        return codes
    texts = [str(each).strip() for each in distinct]
    named = [None if each.lower() in ("", "nan") else each for each in texts]
    return pd.factorize(np.array([*named, None], object))[0][codes]


def _within_range(rows: Rows, cells: np.ndarray, name: str) -> np.ndarray:
    """It is checked before float32 could hide the value."""
    if (bad := np.abs(cells) > np.float64(MAX_MAGNITUDE)).any():
        raise UserError(
            f"{rows.first(bad)}, column {name!r} is {cells[bad.argmax()]:g}; "
            f"values must be finite and within ±{MAX_MAGNITUDE:g}"
        )
    return cells


def _clocks(parts: Parts) -> dict[str, np.ndarray]:
    """The ignored columns that turn out to hold times."""
    clocks = {}
    for name, own in parts.clocks.items():
        if len(own) < len(parts) or len({cells.dtype.kind in "Mm" for cells in own}) > 1 or is_ragged(own[0]):
            continue
        cells = np.concatenate(own)
        times = read_times({name: cells}, parts.place, strict=False)
        dated = cells.dtype.kind not in "iufm" or not (times < EARLIEST_DATE).any()
        # Any other may be a duration, and counts only if it falls throughout and is no countdown.
        rises = np.diff(times)
        falling = (rises < 0).sum() > 4 * (rises > 0).sum() + 2 and not re.search(COUNTDOWN, name)
        if dated or falling or re.fullmatch("t|(?i:ts|time|time.?stamp)", name):
            clocks[name] = times
    return clocks
