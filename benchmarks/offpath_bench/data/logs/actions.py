"""The action space of a source, and its actions within that space."""

import numpy as np

from offpath_bench.data.logs.reading import MAX_CHOICES, Reading
from offpath_bench.data.logs.rows import Rows, refuse_first
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.spaces import Actions

# Rounding may leave an action this share of its range past a bound.
BOUND_TOLERANCE = 1e-4
# Bounds must differ, so a constant action gets this much room, relative to its size.
CONSTANT_ROOM = 1e-3


def find_actions(rows: Rows, reading: Reading, task: Task | None, discrete: bool) -> tuple[Actions, str]:
    """The space, and where it comes from. `discrete` says that the algorithm takes nothing else."""
    values = rows.values["action"]
    given = _from_options(reading, values.shape[1])
    if task and task.spaces:
        if given not in (None, task.spaces.actions):
            raise UserError(
                f"the options make the actions {given}, and {task.name}'s are {task.spaces.actions}"
            )
        return task.spaces.actions, "task"
    if declared := given or rows.actions:
        return declared, "option" if given else "file"
    low, high = values.min(0), values.max(0)
    countable = values.shape[1] == 1 and low[0] >= 0 and high[0] < MAX_CHOICES and (values % 1 == 0).all()
    choices = int(high[0]) + 1
    if rows.discrete:
        return Actions(choices=min(max(choices, 1), MAX_CHOICES)), "file"
    if discrete and countable:
        rows.warnings.append(
            f"assumed {choices} discrete actions, since the algorithm takes no others and the largest is "
            f"{choices - 1}. Change that with --discrete-actions N or --task"
        )
        return Actions(choices=choices), "assumed"
    room = np.where(low == high, CONSTANT_ROOM * np.maximum(np.abs(low), 1), 0)
    assumed = Actions.between(low - room, high + room)
    hint = f". They are whole numbers: if they are choices, give --discrete-actions {choices}" * bool(
        countable
    )
    rows.warnings.append(
        f"assumed that the actions are {assumed}, as in the data. "
        f"Change that with --action-low and --action-high, or --task{hint}"
    )
    return assumed, "assumed"


def fitted(rows: Rows, space: Actions, clip: bool) -> np.ndarray:
    """Indices for a discrete space, and otherwise vectors within its bounds."""
    values = rows.values["action"]
    if values.shape[1] != space.width:
        raise UserError(f"its actions have {values.shape[1]} columns, and should have {space.width}: {space}")
    if space.choices:
        bad = (values % 1 != 0) | (values < 0) | (values >= space.choices)
        refuse_first(
            bad, values, rows, "action", f"a discrete action is a whole number from 0 to {space.choices - 1}"
        )
        return values[:, 0].astype(np.int64)
    low, high = np.array(space.low, np.float32), np.array(space.high, np.float32)
    slack = BOUND_TOLERANCE * (high - low)
    outside = (values < low - slack) | (values > high + slack)
    count = f"{outside.sum():,} of {outside.size:,} action values"
    if not clip:
        rule = f"the actions are {space}, and {count} lie outside. Correct the bounds, or give --clip-actions"
        refuse_first(outside, values, rows, "action", rule)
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
