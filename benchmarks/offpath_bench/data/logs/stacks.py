"""Tables whose rows are not steps yet: arrays over envs or episodes, or a whole episode in each row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offpath_bench.data.logs.roles import FLAGS, Roles
from offpath_bench.data.tables.frames import as_cells
from offpath_bench.data.tables.table import Table, is_ragged
from offpath_bench.support.errors import UserError

# Observations change this many times less along time than across envs, or the axes cannot be told apart.
SMOOTHER = 1.5


def unstacked(table: Table, roles: Roles, time_axis: int | None) -> Iterator[Table]:
    """A table for each env or episode, or else the table itself."""
    observations = table.columns[roles["observation"][0]]
    # A step has one reward. Without any, only the user can tell a stack of steps from a matrix in each.
    scalars = [table.columns[name] for role in ("reward", *FLAGS) for name in roles.get(role, ())]
    probe = scalars[0] if scalars else table.columns[roles["action"][0]]
    if probe.ndim == 1 and is_ragged(probe) and is_ragged(observations):
        axis = 1
    elif not (
        _is_stacked(probe, observations, table.columns[roles["action"][0]])
        and (scalars or time_axis is not None)
    ):
        yield table
        return
    else:
        axis = _find_time_axis(table, roles, probe.shape) if time_axis is None else time_axis
    count = probe.shape[1 - axis]
    for index in range(count):
        columns = {name: _slice(cells, index, axis, count) for name, cells in table.columns.items()}
        label = table.place(index) if axis else f"env {index}"
        yield replace(
            table, columns=columns, place=(label.replace("{", "{{").replace("}", "}}") + ", step {}").format
        )
        table = replace(table, warnings=[])


def _is_stacked(probe: np.ndarray, *others: np.ndarray) -> bool:
    if probe.ndim < 2 or probe.shape[1] == 1:
        return False
    extra = [
        np.subtract(each.shape[:2], probe.shape[:2]).tolist() if each.ndim > 1 else None for each in others
    ]
    return all(each in ([0, 0], [0, 1], [1, 0]) for each in extra)


def _slice(cells: np.ndarray, index: int, axis: int, count: int) -> np.ndarray:
    if not cells.ndim:
        return cells
    if axis:
        return as_cells(cells[index]) if len(cells) == count else cells
    return cells[:, index] if cells.ndim > 1 and cells.shape[1] == count else cells


def _find_time_axis(table: Table, roles: Roles, shape: tuple[int, ...]) -> int:
    observations = table.columns[roles["observation"][0]]
    if observations.shape[:2] != shape[:2]:
        return int(observations.shape[0] == shape[0])
    flags = [table.columns[name] for role in FLAGS for name in roles.get(role, ())]
    if any(each.ndim == 1 for each in flags):
        return 1
    ended = np.any([np.zeros(shape[:2]), *(each.reshape(shape[:2]) == 1 for each in flags)], 0)
    # Episodes of one length end together.
    together = [axis for axis in (0, 1) if ended.any() and (ended.all(1 - axis) == ended.any(1 - axis)).all()]
    if len(together) == 1:
        return together[0]
    longer = int(shape[1] > shape[0])
    if observations.dtype.kind in "biuf":
        sample = observations[:1000, :1000].astype(float)
        sample /= np.nanstd(sample, (0, 1)) + 1e-12
        changes = [
            np.nanmean(np.abs(np.diff(sample, axis=axis))) if shape[axis] > 1 else np.inf for axis in (0, 1)
        ]
        if changes[longer] * SMOOTHER < changes[1 - longer]:
            table.warnings.append(
                f"the arrays have shape {shape[:2]}, and the steps are taken to run along axis {longer}. "
                "Change that with --time-axis"
            )
            return longer
    raise UserError(
        f"its arrays have shape {shape[:2]}, and it is not clear along which axis the steps run. "
        "Give --time-axis 0 for [steps, envs], or --time-axis 1 for [episodes, steps]"
    )
