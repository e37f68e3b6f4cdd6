"""Where a source's episodes end, and how."""

import numpy as np

from offpath_bench.data.logs.columns.roles import FLAGS
from offpath_bench.data.logs.dataset import step_numbers
from offpath_bench.data.logs.episodes.breaks import announce, leads_on
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.rows import Rows, changes

# Of the flagged episodes, this share at the longest length suggests a time limit.
TIME_LIMIT_SHARE = 0.1


def find_ends(rows: Rows, reading: Reading, task_limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether it is its episode's last, and whether it is terminal.

    The task's time limit counts if the source has no way to mark a cut, and the user's if it marks none.
    """
    values, flagged = rows.values, rows.flagged
    done, truncated = rows.marked("done"), rows.marked("truncated")
    terminated = values.get("terminated", done & ~truncated)
    flags = [role for role in FLAGS if role in values]
    lone_flag = flags in (["terminated"], ["done"])
    if rows.has_ids and (inside := np.count_nonzero(flagged & ~changes(values["episode"]))):
        rows.warnings.append(f"{inside:,} rows have a flag before their episode's last; each ends an episode")
    unflagged = (values["last"] | _breaks_in_observations(rows)) & ~flagged
    ends = flagged | unflagged | values["gap"]
    time_limit = reading.time_limit or (task_limit if lone_flag or not flags else None)
    if time_limit and (truncated | (done & ~terminated)).any():
        rows.warnings.append("the time limit is not used, since the data marks its own cuts")
        time_limit = None
    unmarked = time_limit == 1 or (not rows.has_ids and not flags and ends.sum() == values["part"][-1] + 1)
    if time_limit and not rows.has_ids:
        overdue = (step_numbers(ends) % time_limit == 0) & ~ends
        announce(rows, overdue, f"they reach the time limit of {time_limit:,} steps")
        ends |= overdue
    # Without a reward there is no value to bootstrap, and cloning has a use for every row.
    terminal = reading.ends == "terminal" or (reading.ends is None and "reward" not in rows.names)
    if terminal:
        terminated = terminated | (unflagged & ~values["gap"])
    if time_limit:
        # Where only the user's limit parts the episodes, it is their length.
        at_limit = step_numbers(ends) == time_limit
        terminated = (
            terminated | at_limit if terminal and unmarked and reading.time_limit else terminated & ~at_limit
        )
    if lone_flag:
        _point_out_time_limit(rows, flags[0], step_numbers(ends), terminated & flagged)
    if ends.sum() == 1 and not (flagged[-1] and (terminated | truncated)[-1]) and not rows.has_ids:
        rows.warnings.append(
            "nothing marks an episode's end, so all rows are one episode. If they are not, give "
            "--column episode=NAME, --column episode_start=NAME or --column time=NAME; "
            "if all are of one length, --time-limit N"
        )
    return ends, terminated


def _breaks_in_observations(rows: Rows) -> np.ndarray:
    """Ends that only the stored next observations show."""
    values, inside = rows.values, ~rows.ending
    if "next_observation" not in values:
        return inside & False
    breaks = inside & ~leads_on(values["observation"], values["next_observation"])
    breaks &= ~rows.lacks("next_observation")
    if not rows.has_ids and breaks.sum() <= inside.sum() / 2:
        announce(rows, breaks, "the next observation is not the following row's observation")
        return breaks
    if breaks.any():
        rows.warnings.append(
            f"in {breaks.sum():,} rows the next observation is not the following row's observation. "
            "The stored ones are used; if the rows are shuffled, episodes and returns mean nothing"
        )
    return inside & False


def _point_out_time_limit(rows: Rows, flag: str, numbers: np.ndarray, terminated: np.ndarray) -> None:
    longest = int(numbers.max())
    at_longest, flagged = np.count_nonzero(numbers[terminated] == longest), terminated.sum()
    if longest > 1 and at_longest >= max(2, TIME_LIMIT_SHARE * flagged):
        rows.warnings.append(
            f"{rows.names[flag][0]!r} falls on step {longest:,} in {at_longest:,} of {flagged:,} episodes, "
            f"which is likely a time limit. It is read as terminal; if it is one, give --time-limit {longest}"
        )
