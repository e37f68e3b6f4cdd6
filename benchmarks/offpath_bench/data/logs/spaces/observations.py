"""Observations as vectors of numbers: categories become one-hot, and missing values are indicated."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation

from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.data.logs.encoding import Input, Label
from offpath_bench.data.logs.rows import Rows, below
from offpath_bench.data.tables.table import require_memory
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task, make_gym_env

MAX_CATEGORIES = 10_000
INDICATE = "give --missing indicate to keep such rows"


def refuse_missing(rows: Rows) -> None:
    """Only a next observation may be absent, and then as a whole."""
    rows.refuse(np.isnan(rows.values["observation"]), "observation", INDICATE)
    if "next_observation" in rows.values:
        partly = np.isnan(rows.values["next_observation"]) & ~rows.lacks("next_observation")[:, None]
        rows.refuse(partly, "next_observation", INDICATE)


def next_observations(rows: Rows, ends: np.ndarray, indicate: bool) -> np.ndarray | None:
    """None if the rows below give them all."""
    values = rows.values
    if (following := values.get("next_observation")) is None:
        if (final := values.get("final_observation")) is not None:
            final[~ends] = values["observation"][below(~ends)]
        return final
    if not indicate:
        lacking = np.isnan(following) & ~ends[:, None]
        rows.refuse(lacking, "next_observation", "only an episode's last row may lack its next observation")
    last = np.flatnonzero(ends[:-1])
    borrowed = (following[last] == values["observation"][last + 1]).all(1)
    # Rows that only reset the env look the same, and have a warning and a remedy of their own.
    if borrowed.sum() > len(last) / 2 and not any("--layout autoreset" in each for each in rows.warnings):
        rows.warnings.append(
            f"{borrowed.sum():,} episodes end on the following episode's first observation. If it was logged "
            "after a reset, leave the next observations out with --column next_observation=; if the row "
            "after an end only resets the env, give --layout autoreset"
        )
    return following


def find_inputs(rows: Rows, following: np.ndarray | None, task: Task | None) -> tuple[Input, ...]:
    """`following` holds the next observations that exist. Empty if every column is used as it is."""
    observations, names, labels = (
        rows.values["observation"],
        rows.names["observation"],
        rows.labels["observation"],
    )
    unflattened = task and task.spaces and (labels or task.spaces.observation_size != len(names))
    if task and unflattened and (counted := _task_categories(task, len(names))):
        return tuple(map(Input, counted))
    inputs = []
    for index, name in enumerate(names):
        columns = [each[:, index] for each in (observations, following) if each is not None]
        missing = any(np.isnan(each).any() for each in columns)
        if index in rows.images:
            if missing or index in labels:
                raise UserError(f"{name!r} holds images, which can be neither missing nor categories")
            inputs.append(Input())
        elif index in labels:
            codes = np.unique(np.concatenate(columns))
            seen = [labels[index][int(code)] for code in codes[~np.isnan(codes)]]
            inputs.append(Input((*checked_labels(rows, name, seen, MAX_CATEGORIES), *[None] * missing)))
        elif missing:
            present = columns[0][~np.isnan(columns[0])]
            inputs.append(Input(fill=float(np.median(present)) if len(present) else 0.0))
        else:
            inputs.append(Input())
            if not task:
                _point_out_ids(rows, name, columns[0], alone=len(names) == 1)
    return tuple(inputs) if any(each != Input() for each in inputs) else ()


def encoded(
    values: np.ndarray,
    labels: dict[int, list[Label]],
    inputs: Sequence[Input],
    where: Callable[[int, int], str],
) -> np.ndarray:
    """`labels` has those that a column's values index, if they do. `where` names a row and a column."""
    widths = [len(each.encoded_names("")) for each in inputs]
    require_memory(len(values) * sum(widths))
    result = np.zeros((len(values), sum(widths)), np.float32)
    for index, (each, start) in enumerate(zip(inputs, np.cumsum([0, *widths]), strict=False)):
        column, missing = values[:, index], np.isnan(values[:, index])
        if missing.any() and each.fill is None and None not in each.categories:
            raise UserError(
                f"{where(int(missing.argmax()), index)} is empty or NaN, as it never is in the data"
            )
        if each.categories:
            distinct, codes = np.unique(column, return_inverse=True)
            found = [
                None if np.isnan(value) else labels[index][int(value)] if index in labels else float(value)
                for value in distinct
            ]
            positions = {label: position for position, label in enumerate(each.categories)}
            chosen = np.array([positions.get(label, -1) for label in found], int)[codes]
            if (chosen < 0).any():
                row, known = (
                    int(chosen.argmin()),
                    [str(label) for label in each.categories if label is not None],
                )
                raise UserError(
                    f"{where(row, index)} is {found[codes[row]]!r:.60}, an unknown category; "
                    f"the known ones are {listed(known)}"
                )
            result[np.arange(len(values)), start + chosen] = 1
        elif each.fill is None:
            result[:, start] = column
        else:
            result[:, start], result[:, start + 1] = np.where(missing, each.fill, column), missing
    return result


def checked_labels(rows: Rows, name: str, labels: Sequence[Label], limit: int) -> list[Label]:
    """In order, with numbers first."""
    if len(labels) > limit:
        raise UserError(f"column {name!r} has {len(labels):,} categories, and the limit is {limit:,}")
    spellings = defaultdict(list)
    for label in (each for each in labels if isinstance(each, str)):
        if re.search(r"\\x[89a-f][0-9a-f]", label):
            raise UserError(
                f"column {name!r} holds text that is not UTF-8, {label:.60}; save it as CSV UTF-8"
            )
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    if alike := next((each for each in spellings.values() if len(each) > 1), None):
        rows.warnings.append(f"column {name!r} has {listed(alike)}, which count as different categories")
    if len(labels) > max(len(rows) / 2, 20):
        rows.warnings.append(
            f"column {name!r} has {len(labels):,} categories in {len(rows):,} rows; is it free text?"
        )
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def _task_categories(task: Task, width: int) -> list[tuple[int, ...]] | None:
    """For a task whose observation is this many numbers: each one's values, or none if it is a quantity."""
    with closing(make_gym_env(task)) as env:
        found = list(_columns(env.env.observation_space)) if isinstance(env, FlattenObservation) else []
    return found if len(found) == width else None


def _columns(space: spaces.Space[object]) -> Iterator[tuple[int, ...]]:
    if isinstance(space, spaces.Discrete):
        yield tuple(range(int(space.start), int(space.start + space.n)))
    elif isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        yield from (tuple(range(start, start + count)) for start, count in pairs)
    elif isinstance(space, spaces.Tuple | spaces.Dict):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _columns(part)
    else:
        yield from [()] * spaces.flatdim(space)


def _point_out_ids(rows: Rows, name: str, column: np.ndarray, alone: bool) -> None:
    likely = (alone or re.search(r"(?i)(?:\b|_)(?:id|code|type)$", name)) and not (column % 1).any()
    if likely and 2 < len(np.unique(column)) < len(column) / 2:
        rows.warnings.append(
            f"the observation {name!r} holds whole numbers, and is read as a quantity. "
            f"If they are ids, give --categorical {name}"
        )
