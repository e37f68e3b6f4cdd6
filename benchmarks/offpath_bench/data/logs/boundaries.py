"""Where a source's episodes end, and how."""

import numpy as np

from offpath_bench.data.logs.dataset import step_numbers
from offpath_bench.data.logs.rows import BLOCK_VALUES, Rows
from offpath_bench.support.errors import UserError

# Of the flagged episodes, this share at the longest length suggests a time limit.
TIME_LIMIT_SHARE = 0.1


def put_in_order(rows: Rows) -> None:
    """Gather each episode's rows, where the source mixes them."""
    values = rows.values
    if "episode" not in values:
        return
    ids = values["episode"]
    runs, episodes = np.count_nonzero(np.diff(ids)) + 1, len(np.unique(ids))
    order = _by_step_numbers(ids, values["step"]) if "step" in values else None
    if order is not None:
        if (np.diff(order) == 1).all():
            return
    elif runs == episodes:
        return
    elif runs <= len(ids) / 2:
        # Files that were joined end to end. To part an episode costs a step; to join two would invent one.
        rows.warnings.append(
            "episode ids come back after other episodes; each stretch is an episode of its own"
        )
        return
    else:
        rows.warnings.append(
            "the episodes' rows are interleaved; they were gathered, and taken to be in time order"
        )
        order = np.argsort(ids, kind="stable")
    for role in values:
        values[role] = values[role][order]
    place = rows.place
    rows.place = lambda row: place(int(order[row]))


def _by_step_numbers(ids: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
    """The rows' order, if the steps count in ones. Clock times could zip two episodes together."""
    order = np.lexsort((steps, ids))
    rises = np.diff(steps[order])[np.diff(ids[order]) == 0]
    return order if len(rises) and rises.all() and np.median(rises) == 1 else None


def find_ends(rows: Rows, given_limit: int | None, task_limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether it is its episode's last, and whether it is terminal.

    The task's time limit counts if the source has no way to mark a cut, and the user's if it marks none.
    """
    values = rows.values
    unset = np.zeros(len(values["reward"]), bool)
    done, truncated = values.get("done", unset), values.get("truncated", unset)
    terminated = values.get("terminated", done & ~truncated)
    flags = [role for role in ("terminated", "truncated", "done") if role in values]
    lone_flag = flags in (["terminated"], ["done"])
    ends = terminated | truncated | done
    if "episode" in values:
        changes = np.diff(values["episode"]) != 0
        if inside := np.count_nonzero(ends[:-1] & ~changes):
            rows.warnings.append(
                f"{inside:,} rows have a flag before their episode's last; each ends an episode"
            )
        ends[:-1] |= changes
    ends[-1] = True
    _end_at_breaks(rows, ends)
    time_limit = given_limit or (task_limit if lone_flag or not flags else None)
    if time_limit and (truncated | (done & ~terminated)).any():
        rows.warnings.append("the time limit is not used, since the data marks its own cuts")
        time_limit = None
    if time_limit and "episode" not in values:
        overdue = (step_numbers(ends) % time_limit == 0) & ~ends
        _add_ends(rows, ends, overdue[:-1], f"they reach the time limit of {time_limit:,} steps")
    if time_limit:
        terminated = terminated & (step_numbers(ends) != time_limit)
    if lone_flag:
        _point_out_time_limit(rows, flags[0], step_numbers(ends), terminated)
    if ends.sum() == 1 and not terminated[-1] and not truncated[-1] and "episode" not in values:
        rows.warnings.append(
            "nothing marks an episode's end, so all rows are one episode. "
            "If they are not, give --column episode=NAME or --time-limit N"
        )
    _check_next_observations(rows, ends)
    return ends, terminated


def leads_on(observations: np.ndarray, following: np.ndarray) -> np.ndarray:
    """For each row but the last, whether its next observation is the observation of the row below."""
    size = max(BLOCK_VALUES // observations.shape[1], 1)
    first, second = following[:-1], observations[1:]
    blocks = [
        np.isclose(first[start : start + size], second[start : start + size], rtol=1e-6, atol=0).all(1)
        for start in range(0, len(first) + 1, size)
    ]
    return np.concatenate(blocks)


def _end_at_breaks(rows: Rows, ends: np.ndarray) -> None:
    """Ends that no flag marks, shown by the step numbers or the next observations."""
    values = rows.values
    if "step" in values and (inside := ~ends[:-1]).any():
        rises = np.diff(values["step"])
        if (repeats := inside & (rises == 0)).sum() > inside.sum() / 3 and "next_observation" not in values:
            raise UserError(
                f"{rows.place(int(repeats.argmax()) + 1)} repeats the step number of the row before. "
                "If several envs share the log, name their column too, as in --column episode=env,episode"
            )
        stride = np.median(rises[inside])
        regular = np.isclose(rises[inside], stride).mean() > 1 / 2
        breaks = inside & ((rises <= 0) | regular & (rises > 1.5 * stride))
        _add_ends(rows, ends, breaks, "the step number skips or goes back")
    if "next_observation" in values:
        inside = ~ends[:-1]
        breaks = inside & ~leads_on(values["observation"], values["next_observation"])
        breaks &= ~np.isnan(values["next_observation"][:-1, 0])
        if "episode" not in values and breaks.sum() <= inside.sum() / 2:
            _add_ends(rows, ends, breaks, "the next observation is not the following row's observation")
        elif breaks.any():
            rows.warnings.append(
                f"in {breaks.sum():,} rows the next observation is not the following row's observation. "
                "The stored ones are used; if the rows are shuffled, episodes and returns mean nothing"
            )


def _add_ends(rows: Rows, ends: np.ndarray, breaks: np.ndarray, sign: str) -> None:
    if breaks.any():
        ends[:-1] |= breaks
        first = rows.place(int(breaks.argmax()))
        rows.warnings.append(f"{breaks.sum():,} episodes are taken as cut off where {sign}, first at {first}")


def _point_out_time_limit(rows: Rows, flag: str, numbers: np.ndarray, terminated: np.ndarray) -> None:
    longest = int(numbers.max())
    at_longest, flagged = np.count_nonzero(numbers[terminated] == longest), terminated.sum()
    if longest > 1 and at_longest >= max(2, TIME_LIMIT_SHARE * flagged):
        rows.warnings.append(
            f"{rows.names[flag][0]!r} falls on step {longest:,} in {at_longest:,} of {flagged:,} episodes, "
            f"which is likely a time limit. It is read as terminal; if it is one, give --time-limit {longest}"
        )


def _check_next_observations(rows: Rows, ends: np.ndarray) -> None:
    if (following := rows.values.get("next_observation")) is None:
        return
    if (missing := np.isnan(following).any(1) & ~ends).any():
        raise UserError(
            f"{rows.place(int(missing.argmax()))}, column {rows.names['next_observation'][0]!r} "
            "is empty or NaN; only an episode's last row may lack its next observation"
        )
    observations, last = rows.values["observation"], np.flatnonzero(ends[:-1])
    borrowed = (following[last] == observations[last + 1]).all(1)
    if borrowed.sum() > len(last) / 2:
        rows.warnings.append(
            f"{borrowed.sum():,} episodes end on the following episode's first observation. If it was logged "
            "after a reset, leave the next observations out with --column next_observation="
        )
