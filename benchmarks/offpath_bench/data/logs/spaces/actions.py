"""The action space of a source, and its actions within that space."""

from dataclasses import dataclass

import numpy as np

from offpath_bench.data.logs.columns.selection import Facts
from offpath_bench.data.logs.reading import MAX_CHOICES, Reading
from offpath_bench.data.logs.rows import Rows
from offpath_bench.data.logs.spaces.choices import Choices, are_whole, described, find_choices, is_one_hot
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.spaces import Actions

# Rounding may leave an action this share of its range past a bound.
BOUND_TOLERANCE = 1e-4
# Bounds must differ, so a constant action gets this much room, relative to its size.
CONSTANT_ROOM = 1e-3


@dataclass(frozen=True)
class FoundActions:
    # Indices for a discrete space, and otherwise vectors within its bounds.
    values: np.ndarray
    space: Actions
    # "task", "option", "file" or "assumed".
    origin: str
    choices: Choices = ()


def find_actions(
    rows: Rows, reading: Reading, facts: Facts, task: Task | None, discrete: bool
) -> FoundActions:
    """`discrete` says that the algorithm takes nothing else."""
    values, labelled = rows.values["action"], bool(rows.labels["action"])
    space, origin = _declared(rows, reading, facts, task)
    if space and not space.choices:
        if labelled or "action_mask" in rows.values:
            raise UserError(f"the actions are {space}, so they can have neither categories nor a mask")
        return FoundActions(_within_bounds(rows, space, reading.clip_actions), space, origin)
    count = space.choices if space else len(rows.names.get("action_mask", ())) or None
    if not (count or labelled or facts.discrete or (discrete and are_whole(values))):
        space = _assumed_bounds(rows)
        return FoundActions(_within_bounds(rows, space, reading.clip_actions), space, "assumed")
    declared = count or labelled or facts.discrete
    indices, count, choices = find_choices(rows, count, fixed=bool(space) and origin != "option")
    if not declared:
        unused = not choices and len(np.unique(indices)) < count
        rows.warnings.append(
            f"assumed {count} discrete actions: "
            f"{described(choices) if choices else f'0 to {count - 1}'}. "
            "Change that with --discrete-actions N or --task"
            + f"; to have only those that occur, give --categorical {rows.names['action'][0]}"
            * unused
        )
    return FoundActions(indices, Actions(choices=count), origin if declared else "assumed", choices)


def _declared(rows: Rows, reading: Reading, facts: Facts, task: Task | None) -> tuple[Actions | None, str]:
    given = _from_options(reading, len(rows.names["action"]))
    if task and task.spaces:
        if given not in (None, task.spaces.actions):
            raise UserError(
                f"the options make the actions {given}, and {task.name}'s are {task.spaces.actions}"
            )
        return task.spaces.actions, "task"
    return (given, "option") if given else (facts.actions, "file")


def _assumed_bounds(rows: Rows) -> Actions:
    values, hint = rows.values["action"], ""
    low, high = values.min(0), values.max(0)
    room = np.where(low == high, CONSTANT_ROOM * np.maximum(np.abs(low), 1), 0)
    assumed = Actions.between(low - room, high + room)
    if are_whole(values):
        flag = f"--categorical {','.join(rows.names['action'][:12])}"
        if is_one_hot(values) or (len(low) == 1 and low[0] == 0 and high[0] < MAX_CHOICES):
            flag = f"--discrete-actions {max(len(low), int(high[0]) + 1)}"
        hint = f". They are whole numbers: if they are choices, give {flag}"
    rows.warnings.append(
        f"assumed that the actions are {assumed}, as in the data. "
        f"Change that with --action-low and --action-high, or --task{hint}"
    )
    return assumed


def _within_bounds(rows: Rows, space: Actions, clip: bool) -> np.ndarray:
    values = rows.values["action"]
    if values.shape[1] != space.width:
        raise UserError(f"its actions have {values.shape[1]} columns, and should have {space.width}: {space}")
    low, high = np.array(space.low, np.float32), np.array(space.high, np.float32)
    slack = BOUND_TOLERANCE * (high - low)
    outside = (values < low - slack) | (values > high + slack)
    count = f"{outside.sum():,} of {outside.size:,} action values"
    if not clip:
        rule = f"the actions are {space}, and {count} lie outside. Correct the bounds, or give --clip-actions"
        rows.refuse(outside, "action", rule)
    elif outside.any():
        rows.warnings.append(f"clipped {count} to their bounds")
    return np.clip(values, low, high, out=values)


def _from_options(reading: Reading, width: int) -> Actions | None:
    if not (reading.action_low and reading.action_high):
        return Actions(choices=reading.discrete_actions) if reading.discrete_actions else None
    for bound in (reading.action_low, reading.action_high):
        if len(bound) not in (1, width):
            raise UserError(f"its actions have {width} columns, and a bound has {len(bound)} numbers")
    space = Actions.between(
        *(np.broadcast_to(each, width) for each in (reading.action_low, reading.action_high))
    )
    if any(low >= high for low, high in zip(space.low, space.high, strict=True)):
        raise UserError(f"each low bound must lie below its high one; the options say {space}")
    return space
