"""Tables whose rows are not steps yet: arrays over envs or episodes, or a whole episode in each row."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offpath_bench.data.logs.columns.lengths import LENGTHS
from offpath_bench.data.logs.columns.roles import FLAGS, Roles
from offpath_bench.data.logs.images import is_image
from offpath_bench.data.tables.frames import as_cells
from offpath_bench.data.tables.table import Table, is_ragged, steps_of
from offpath_bench.support.errors import UserError

# Observations change this many times less along time than across envs, or the axes cannot be told apart.
SMOOTHER = 1.5


def unstacked(table: Table, roles: Roles, time_axis: int | None) -> Iterator[Table]:
    """A table for each env or episode, or else the table itself."""
    observations = table.columns[roles["observation"][0]]
    actions = table.columns[roles["action"][0]]
    scalars = [table.columns[name] for role in ("reward", *FLAGS) for name in roles.get(role, ())]
    probe = scalars[0] if scalars else actions
    # A step has one reward. Without any, a matrix in each step may be no more than that.
    likely = (
        scalars or time_axis is not None or actions.ndim > 2 or (table.of_records and observations.ndim > 2)
    )
    # Only the reward is wide: it may be several objectives, beside a few observations.
    others = [table.columns[name] for role in (*FLAGS, "episode", "step") for name in roles.get(role, ())]
    narrow = observations.ndim == 2 and observations.shape[1] <= 4 and all(each.ndim < 2 for each in others)
    if probe.ndim == 1 and is_ragged(probe) and is_ragged(observations):
        axis = 1
    elif likely and _is_stacked(probe, observations, actions) and (time_axis is not None or not narrow):
        axis = _find_time_axis(table, roles, probe.shape) if time_axis is None else time_axis
    else:
        yield table
        return
    count = probe.shape[1 - axis]
    for index in range(count):
        columns = {name: _slice(cells, index, axis, count) for name, cells in table.columns.items()}
        label = table.place(index) if table.of_records and axis else f"{('env', 'episode')[axis]} {index}"
        yield replace(table, columns=columns, place=steps_of(label))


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
    lengths = any(
        cells.shape == shape[:1] and re.fullmatch(LENGTHS, name) for name, cells in table.columns.items()
    )
    if lengths or (table.of_records and any(each.ndim == 1 for each in flags)):
        return 1
    ended = np.any(
        [np.zeros(shape[:2]), *(each.reshape(shape[:2]) == 1 for each in flags if each.ndim > 1)], 0
    )
    # Episodes of one length end in the last step, or at least together.
    for evidence in (
        [not np.delete(ended, -1, axis).any() for axis in (0, 1)],
        [(ended.all(1 - axis) == ended.any(1 - axis)).all() for axis in (0, 1)],
    ):
        if sum(evidence) == 1:
            return int(evidence[1])
    axis = _smoother_axis(observations)
    if axis is None and not (table.of_records and not ended.any()):
        raise UserError(
            f"its arrays have shape {shape[:2]}, and it is not clear along which axis the steps run. "
            "Give --time-axis 0 for [steps, envs], or --time-axis 1 for [episodes, steps]"
        )
    # Lists in a row are most often an episode.
    axis = 1 if axis is None else axis
    table.warnings.append(
        f"the arrays have shape {shape[:2]}, and the steps are taken to run along axis {axis}. "
        "Change that with --time-axis"
    )
    return axis


def _smoother_axis(observations: np.ndarray) -> int | None:
    """The one along which the observations change less, if no column says otherwise."""
    if (
        observations.dtype.kind not in "biuf"
        or 1 in observations.shape[:2]
        or is_image(observations.shape[2:])
    ):
        return None
    sample = np.nan_to_num(observations[:1000, :100].astype(float))
    sample /= sample.std((0, 1)) + 1e-12
    changes = [np.abs(np.diff(sample, axis=axis)).mean((0, 1)) for axis in (0, 1)]
    for axis, (own, other) in enumerate((changes, changes[::-1])):
        if np.mean(own) * SMOOTHER < np.mean(other) and np.all(own <= SMOOTHER * other):
            return axis
    return None
