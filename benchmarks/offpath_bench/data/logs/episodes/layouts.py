"""Which rows are steps, and which action and reward belong to an observation."""

import numpy as np

from offpath_bench.data.logs.columns.lengths import NEXT
from offpath_bench.data.logs.columns.roles import FLAGS
from offpath_bench.data.logs.episodes import signs
from offpath_bench.data.logs.reading import OVERRULED, Reading
from offpath_bench.data.logs.rows import BREAKS, Rows, above, below, stretches
from offpath_bench.support.errors import UserError

# The roles whose values stand one row below their observation.
LATE = {"reset-first": ("action", "propensity", "reward"), "late-reward": ("reward",), "final-row": ()}
READINGS = {
    "reset-first": "each episode's first row has no action, so actions and rewards are read one row up",
    "late-reward": "each episode's first row has no reward, so rewards are read one row up",
}
FINAL = "that hold only an episode's final observation"


def pair_rows(rows: Rows, reading: Reading) -> None:
    """Afterwards each row is a step. "final_observation" has what the rows that were none tell."""
    layout, indicate = reading.layout, reading.missing == "indicate"
    if layout != "steps":
        _leave_out_held_flags(rows, forced=layout == "held-flag")
    if layout and layout in LATE:
        _pair(rows, layout, _given_final_rows(rows, layout), advice=None)
    elif layout != "steps" and (found := _by_empty_cells(rows, indicate)):
        if found[0] in READINGS:
            rows.warnings.append(f"{READINGS[found[0]]} ({OVERRULED})")
        advice = "If a row's reward belongs to the action above it, give --layout late-reward; "
        _pair(rows, *found, advice=f"{advice}to do without these rewards, --layout {found[0]}")
    elif layout != "steps":
        _leave_out_resets(rows, forced=layout == "autoreset")
        if layout is None:
            signs.point_out_layouts(rows)
    if layout is None:
        _refuse_incomplete_edges(rows)
    _leave_out_incomplete(rows, indicate)


def _refuse_incomplete_edges(rows: Rows) -> None:
    """Empty cells in just the first or the last row of each episode are a layout, and no missing values."""
    incomplete = rows.lacks("action") | rows.lacks("reward")
    ends = rows.marked("last", *FLAGS)
    edges = {
        "first": (
            below(ends, True),
            "If a row's action and reward led to its observation, give --layout reset-first; if only its "
            "reward did, --layout late-reward",
        ),
        "last": (ends, "If those rows hold only the final observation, give --layout final-row"),
    }
    for edge, (place, advice) in edges.items():
        if (incomplete & place).sum() > max(0.8 * incomplete.sum(), 0.8 * place.sum(), 1):
            raise UserError(
                f"each episode's {edge} row lacks its action or its reward, "
                f"as {rows.first(incomplete & place)} does. {advice}"
            )


def _leave_out_incomplete(rows: Rows, allowed: bool) -> None:
    """A step without its action or its reward cuts the episode."""
    for role in () if allowed else ("action", "reward"):
        rows.refuse(
            np.isnan(rows.values[role]), role, "fill it in, or give --missing indicate to leave out such rows"
        )
    incomplete = np.isnan(rows.values["action"]).any(1) | rows.lacks("reward")
    _keep_final_observations(rows, incomplete & ~below(rows.ending, True))
    rows.values["gap"] |= incomplete
    rows.leave_out(incomplete, "that lack an action or a reward", "If an empty reward means 0, fill it in")


def _by_empty_cells(rows: Rows, some_are_missing: bool) -> tuple[str, np.ndarray] | None:
    """The layout, and each episode's last row, which then gives only an observation."""
    no_action, no_reward = rows.lacks("action"), rows.lacks("reward")
    last, flagged = rows.values["last"], rows.flagged
    ends = last | flagged
    # Without ids, the empty cells themselves may be all that parts two episodes.
    parting = not rows.has_ids and not some_are_missing

    def mostly(empty: np.ndarray, place: np.ndarray) -> bool:
        found = (empty & place).sum()
        return bool(found > place.sum() / 2 and (parting or found > empty.sum() / 2))

    def opens(empty: np.ndarray) -> bool:
        return mostly(empty, below(ends, True)) and empty[below(last, True)].mean() > 1 / 2 and empty[0]

    if "next_observation" not in rows.values:
        if opens(resets := no_action & (no_reward | (rows.values["reward"] == 0))):
            return "reset-first", ends | rows.values["gap"] | (above(resets) & parting)
        # Rewards may be empty in all rows but the last, and that is no shift.
        if opens(no_reward & ~no_action) and mostly(no_action, ends):
            return "late-reward", ends | rows.values["gap"] | (no_action & parting)
    # The flag stands on the final row, or on the step before it.
    final = no_action & (ends | below(flagged))
    if mostly(no_action, (ends & ~above(final)) | final) and not no_action[0]:
        return "final-row", final | (no_action & parting)
    return None


def _given_final_rows(rows: Rows, layout: str) -> np.ndarray:
    last, flagged = rows.values["last"], rows.flagged
    if layout == "final-row":
        return last | (flagged & ~above(last & ~flagged & ~below(last)))
    resets = rows.lacks("action") & (layout == "reset-first" and not rows.has_ids)
    return last | flagged | rows.values["gap"] | above(resets)


def _pair(rows: Rows, layout: str, final: np.ndarray, advice: str | None) -> None:
    values = rows.values
    # The first row's values go to the final one, where the ledger counts them.
    source = np.arange(1, len(rows) + 1)
    if LATE[layout]:
        source[final] = np.flatnonzero(below(final, True))
    for role in LATE[layout]:
        if role in values:
            values[role] = values[role][source]
    attached = final & ~below(final | rows.marked(*BREAKS), True)
    _keep_final_observations(rows, attached)
    for flag in FLAGS:
        if flag in values:
            values[flag] = values[flag] | above(attached & values[flag])
    values["last"] = values["last"] | (final & ~values["gap"])
    carrying = final & (np.nan_to_num(values["reward"]) != 0)
    # They are left out apart, since only those with a reward are a loss.
    rows.leave_out(final & ~carrying, FINAL)
    rows.leave_out(
        carrying[~final | carrying],
        "whose reward has no observation and action before it"
        if LATE[layout]
        else "that hold a reward but no action",
        advice,
    )


def _keep_final_observations(rows: Rows, chosen: np.ndarray) -> None:
    """The chosen rows are about to go, and their observations are the next ones of the rows above."""
    for role, following in NEXT.items():
        if role in rows.values and following not in rows.values and chosen.any():
            final = rows.values.setdefault(f"final_{role}", np.full_like(rows.values[role], np.nan))
            final[above(chosen)] = rows.values[role][chosen]


def _leave_out_resets(rows: Rows, forced: bool) -> None:
    """Gymnasium's vector envs spend the step after an end on the reset."""
    values = rows.values
    resets = signs.reset_rows(rows, forced)
    adjacent = np.append(False, (np.diff(values["row"]) == 1) | (np.diff(values["episode"]) == 0))
    _keep_final_observations(rows, resets & adjacent)
    rows.leave_out(resets, "that only reset the env after an end")


def _leave_out_held_flags(rows: Rows, forced: bool) -> None:
    """A flag may stay set after the end, while the log goes on to a time limit."""
    for flag in ("truncated", "done", "terminated"):
        marks = rows.marked(flag)
        if not (repeated := marks & below(marks & ~rows.values["last"])).any():
            continue
        ends = rows.marked("last", *["truncated"] * (flag != "truncated"), *["done"] * (flag == "terminated"))
        rollouts, starts = stretches(ends), below(ends, True)
        earlier = np.cumsum(marks) - marks
        after = earlier > earlier[starts][rollouts]
        lengths = np.bincount(rollouts)
        if forced:
            # Only within a known rollout can the flag clear and the episode still be over.
            known = len(lengths) > 1 and (rows.has_ids or len(set(lengths[:-1])) == 1)
            chosen = after if known else after & repeated
        elif _is_held(marks, after, ends):
            chosen = after
        else:
            continue
        if not forced:
            rows.warnings.append(
                f"{rows.names[flag][0]!r} stays set after an end, so {chosen.sum():,} rows are left out, "
                f"first {rows.first(chosen)} ({OVERRULED})"
            )
        rows.leave_out(chosen, "that come after their episode's end")


def _is_held(marks: np.ndarray, after: np.ndarray, ends: np.ndarray) -> bool:
    """Rather than episodes of one step, which the end of the data does not tell from it."""
    rollouts = stretches(ends)
    affected = np.unique(rollouts[after])
    if after.sum() < 2 or not marks[after].all() or affected[0] == rollouts[-1]:
        return False
    return bool(marks[below(ends, True)][affected].mean() < 1 / 2)
