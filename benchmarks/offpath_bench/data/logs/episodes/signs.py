"""Signs in the values that rows are not what they seem. The warnings name the flag that reads them so."""

import numpy as np

from offpath_bench.data.logs.columns.roles import FLAGS
from offpath_bench.data.logs.dataset import step_numbers
from offpath_bench.data.logs.images import sketched
from offpath_bench.data.logs.reading import OVERRULED
from offpath_bench.data.logs.rows import Rows, above, below

# A pattern that chance would give less often than this is no accident.
CHANCE = 1e-4
SAMPLED_ROWS = 10_000


def reset_rows(rows: Rows, forced: bool) -> np.ndarray:
    """The rows after an end that lead from its final observation to a reset one, with a reward of 0."""
    values, flagged = rows.values, rows.flagged
    after_end = below(flagged) & (np.diff(values["part"], prepend=-1) == 0)
    unrewarded = np.nan_to_num(values["reward"]) == 0
    suspects = after_end & unrewarded & ~flagged
    typical = suspects.sum() >= max(0.8 * after_end.sum(), 1)
    if forced:
        # Gathering by ids may have put another env's episode above a reset row.
        opening = below(values["last"]) & unrewarded & ~flagged & (unrewarded[~after_end].mean() < 0.01)
        return suspects | opening if typical else after_end
    none = suspects & False
    if not typical:
        return none
    stored = "next_observation" in values
    index = np.flatnonzero(suspects if stored else suspects & ~values["last"])[:SAMPLED_ROWS]
    jumps = _Jumps(rows)
    if not len(index) or (stored and (jumps.between(index - 1, index) > 1e-4).mean() > 0.2):
        return none
    # A true first step moves little, and lies far from the row above. A reset row is the other way round.
    leap = jumps.out_of(index)
    share, size = (jumps.out_of(index - 1) < leap).mean(), np.median(leap) / jumps.usual
    rare = _by_chance(unrewarded, suspects, ~after_end) < CHANCE
    leaping = share >= 0.9 and size > 2
    # Episodes may as well start cold, from one state. Without the rewards to go by, their ids are believed.
    cold = len(index) > 2 and len(np.unique(values["observation"][index], axis=0)) == 1
    proven = (rare and share >= 0.8 and size > 1.5) or (
        leaping and len(index) >= 8 and not below(values["last"])[index].all()
    )
    if proven and not cold:
        rows.warnings.append(
            f"{suspects.sum():,} rows after an end only reset the env, and are left out, first "
            f"{rows.first(suspects)} ({OVERRULED})"
        )
        return suspects
    # Where only last rows are paid, a first row without a reward is no sign in itself.
    telling = _by_chance(unrewarded, suspects, ~after_end & ~rows.ending) < CHANCE
    if (rare and share > (0.2 if telling else 0.7)) or (leaping and len(index) >= 2):
        rows.warnings.append(
            f"the {suspects.sum():,} rows after an end have no reward, first {rows.first(suspects)}. If they "
            "only reset the env, as in Gymnasium's vector envs, give --layout autoreset"
        )
    return none


def point_out_layouts(rows: Rows) -> None:
    ends = rows.ending
    if "next_observation" not in rows.values:
        _point_out_placeholders(rows, ends)
    _point_out_held_flags(rows, ends)
    _point_out_start_flags(rows)


def _point_out_placeholders(rows: Rows, ends: np.ndarray) -> None:
    actions, labels = rows.values["action"], rows.labels["action"]
    edges = {
        "first": (below(ends, True), "hold only the reset's observation, give --layout reset-first"),
        "last": (ends, "hold only the final observation, give --layout final-row"),
    }
    for edge, (place, advice) in edges.items():
        filler = actions[place.argmax()]
        idle = (actions == filler).all(1) & ((rows.values["reward"] == 0) | (edge == "last"))
        # A label is a filler only if no other row has it.
        plausible = not idle[~place].any() if labels else np.isin(filler, (0, -1)).all()
        if plausible and idle[place].all() and place.sum() > 2 and _by_chance(idle, place, ~place) < CHANCE:
            rows.warnings.append(
                f"each episode's {edge} row has the same action, as {rows.first(place)} does. "
                f"If those rows {advice}"
            )


def _point_out_held_flags(rows: Rows, ends: np.ndarray) -> None:
    lengths, flagged = step_numbers(ends), rows.flagged
    single = flagged & below(flagged & ~rows.values["last"])
    others = lengths[ends & ~single]
    if single.sum() > max(ends.sum() / 5, 1) and np.median(others) >= 5:
        rows.warnings.append(
            f"{single.sum():,} of {ends.sum():,} episodes are one step long and follow a flag, first "
            f"{rows.first(single)}. If the flag stays set after an episode's end, give --layout held-flag"
        )


def _point_out_start_flags(rows: Rows) -> None:
    flagged, last = rows.flagged, rows.values["last"]
    if flagged.sum() < 2 or flagged[last].mean() > 1 / 2:
        return
    index = np.flatnonzero(flagged & ~last & ~below(flagged, True))[:SAMPLED_ROWS]
    opening = last.sum() > 1 and below(last, True)[flagged].all()
    if not opening and len(index) >= 3:
        jumps = _Jumps(rows)
        into, out = jumps.apart(index - 1), jumps.apart(index)
        opening = (into > out).mean() >= 0.9 and np.median(into) > 2 * jumps.usual > np.median(out)
    if opening:
        name = next(rows.names[flag][0] for flag in FLAGS if rows.marked(flag).any())
        rows.warnings.append(
            f"{name!r} is read as an episode's end, but seems to be set on first steps, as at "
            f"{rows.first(flagged)}. If so, give --column episode_start={name}, "
            "and --ends terminal if the episodes end for good"
        )


def _by_chance(pattern: np.ndarray, found: np.ndarray, elsewhere: np.ndarray) -> float:
    return float(((pattern[elsewhere].sum() + 1) / (elsewhere.sum() + 2)) ** found.sum())


class _Jumps:
    """Distances between observations, in units of each column's deviation."""

    def __init__(self, rows: Rows) -> None:
        self.observations, self.following = rows.values["observation"], rows.values.get("next_observation")
        stride = len(rows) // SAMPLED_ROWS + 1
        self.images = rows.images
        self.scale = np.nan_to_num(sketched(self.observations[::stride], self.images)).std(0) + 1e-12
        ends = rows.ending
        inside = np.flatnonzero(~ends & ~below(ends, True) & ~above(ends))[::stride]
        self.usual = float(self.apart(inside).mean()) + 1e-12 if len(inside) else np.inf

    def apart(self, index: np.ndarray) -> np.ndarray:
        """From each row's observation to that of the row below."""
        return self._distance(self.observations[index], self.observations[index + 1])

    def out_of(self, index: np.ndarray) -> np.ndarray:
        if self.following is None:
            return self.apart(index)
        return self._distance(self.observations[index], self.following[index])

    def between(self, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
        """From the upper rows' stored next observations to the lower rows' own."""
        assert self.following is not None
        return self._distance(self.following[upper], self.observations[lower])

    def _distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        apart = sketched(first, self.images) - sketched(second, self.images)
        return np.linalg.norm(np.nan_to_num(apart) / self.scale, axis=1)
