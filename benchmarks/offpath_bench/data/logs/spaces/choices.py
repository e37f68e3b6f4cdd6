"""Discrete actions as indices, however the user wrote them."""

import re
from itertools import product

import numpy as np

from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.data.logs.encoding import Label
from offpath_bench.data.logs.reading import MAX_CHOICES
from offpath_bench.data.logs.rows import Rows
from offpath_bench.data.logs.spaces.observations import checked_labels
from offpath_bench.support.errors import UserError

# Up to here, float32 holds every whole number.
MAX_WHOLE = 2**24

Choices = tuple[tuple[Label, ...], ...]


def are_whole(values: np.ndarray) -> bool:
    return bool((values % 1 == 0).all() and np.abs(values).max() <= MAX_WHOLE)


def is_one_hot(values: np.ndarray) -> bool:
    return values.shape[1] > 1 and bool(np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())


def as_numbers(rows: Rows) -> np.ndarray | None:
    """The actions with their labels in place of the labels' indices, unless one of them is text."""
    values = rows.values["action"].copy() if rows.labels["action"] else rows.values["action"]
    for index, labels in rows.labels["action"].items():
        numbers = np.array([np.nan if isinstance(each, str) else each for each in labels], np.float32)
        values[:, index] = numbers[values[:, index].astype(int)]
    return None if np.isnan(values).any() else values


def find_choices(rows: Rows, count: int | None, fixed: bool) -> tuple[np.ndarray, int, Choices]:
    """Each row's index, the number of choices, and their labels, unless the indices are those.

    `count` is the declared number, if any. If it is `fixed`, a task gives each index its meaning.
    """
    numbers, labelled = as_numbers(rows), bool(rows.labels["action"])
    if numbers is not None and is_one_hot(numbers) and count in (None, numbers.shape[1]):
        return (
            numbers.argmax(1),
            numbers.shape[1],
            tuple(map(tuple, np.eye(numbers.shape[1], dtype=int).tolist())),
        )
    if numbers is not None and numbers.shape[1] == 1 and (count or not labelled):
        size = count or int(numbers.max()) + 1
        outside = (numbers % 1 != 0) | (numbers < 0) | (numbers >= min(size, MAX_CHOICES))
        if not fixed and _counted_from_one(rows.names.get("action_mask", []), numbers):
            return numbers[:, 0].astype(np.int64) - 1, size, tuple((each + 1,) for each in range(size))
        if not outside.any():
            return numbers[:, 0].astype(np.int64), size, ()
        if count and not fixed and (spaced := _evenly_spaced(numbers[:, 0], count)):
            rows.warnings.append(
                f"the {count} discrete actions are taken to be {listed([*map(str, spaced)])}"
            )
            return np.searchsorted(spaced, numbers[:, 0]), count, tuple((each,) for each in spaced)
        if fixed or (count and not labelled):
            rows.values["action"] = numbers
            advice = "" if fixed else f". For other labels, give --categorical {rows.names['action'][0]}"
            rows.refuse(
                outside, "action", f"a discrete action is a whole number from 0 to {size - 1}{advice}"
            )
    if fixed:
        raise UserError(
            f"its actions are {'text' if numbers is None else f'{numbers.shape[1]} columns'}, "
            f"and the task takes one number from 0 to {(count or 0) - 1}"
        )
    return _combinations(rows, count)


def _evenly_spaced(values: np.ndarray, count: int) -> list[int] | None:
    """Such as 1 to N, or -1, 0 and 1."""
    distinct = np.unique(values).astype(int).tolist()
    if not are_whole(values):
        return None
    if distinct[-1] - distinct[0] == count - 1:
        return list(range(distinct[0], distinct[-1] + 1))
    return distinct if len(distinct) == count and len(set(np.diff(distinct))) == 1 else None


def _combinations(rows: Rows, count: int | None) -> tuple[np.ndarray, int, Choices]:
    """A choice for each combination that occurs, so that a policy answers with none that was never tried."""
    values, labels = rows.values["action"], rows.labels["action"]
    plain = np.array([index not in labels for index in range(values.shape[1])])
    rows.refuse(
        plain & ((values % 1 != 0) | (np.abs(values) > MAX_WHOLE)),
        "action",
        "actions cannot be both discrete and continuous. If it holds choices, name it in --categorical",
    )
    distinct, indices = np.unique(values, axis=0, return_inverse=True)
    if len(distinct) > MAX_CHOICES:
        raise UserError(f"its actions take {len(distinct):,} values, and the limit is {MAX_CHOICES:,}")
    seen = [
        tuple(labels[index][int(value)] if index in labels else int(value) for index, value in enumerate(row))
        for row in distinct
    ]
    levels = [
        checked_labels(rows, name, list(dict.fromkeys(column)), MAX_CHOICES)
        for name, column in zip(rows.names["action"], zip(*seen, strict=True), strict=True)
    ]
    choices = sorted(seen, key=lambda row: [(isinstance(each, str), each) for each in row])
    if count and count == np.prod([len(each) for each in levels], dtype=float):
        choices = list(product(*levels))
    choices = _in_the_masks_order(rows, choices)
    if count not in (None, len(choices)):
        raise UserError(
            f"it should have {count:,} discrete actions, and has {len(choices):,}: {described(choices)}"
        )
    positions = {choice: position for position, choice in enumerate(choices)}
    return (
        np.array([positions[each] for each in seen], np.int64)[indices.ravel()],
        len(choices),
        tuple(choices),
    )


def _in_the_masks_order(rows: Rows, choices: list[tuple[Label, ...]]) -> list[tuple[Label, ...]]:
    """Where each of the mask's columns has a label among its words, as can_call and wait_ok do."""
    if not (masks := rows.names.get("action_mask")):
        return choices
    longest_first = sorted(choices, key=lambda choice: -len(str(choice[0])))
    named = [next((each for each in longest_first if _has_words(name, each)), None) for name in masks]
    matched = [each for each in named if each]
    if len(matched) == len(masks) == len(choices) == len(set(matched)):
        return matched
    rows.warnings.append(f"the mask's columns are taken to stand for {described(choices)}, in this order")
    return choices


def _has_words(name: str, choice: tuple[Label, ...]) -> bool:
    def words(text: str) -> str:
        return re.sub(r"(?:[^\w-]|_)+", " ", f" {text} ".lower())

    return "[" not in name and words(" ".join(map(str, choice))) in words(name)


def _counted_from_one(masks: list[str], numbers: np.ndarray) -> bool:
    """Columns such as can_1 to can_3, beside actions of which none is 0."""
    named = all(re.search(rf"(?<![0-9]){number}$", name) for number, name in enumerate(masks, 1))
    return bool(masks and named and np.isin(numbers, range(1, len(masks) + 1)).all())


def described(choices: Choices | list[tuple[Label, ...]]) -> str:
    return listed([" ".join(map(str, choice)) for choice in choices])
