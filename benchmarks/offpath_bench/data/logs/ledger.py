"""What became of each row of a source, and of its reward."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from offpath_bench.support.errors import UserError

# Rows that hold this many times their share of the reward are worth a warning.
DISPROPORTION = 3
NOTABLE_SHARE = 0.02


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    reward: float = 0.0
    # The sum of the rewards' sizes, in which gains and losses do not cancel.
    magnitude: float = 0.0

    @classmethod
    def of(cls, rewards: np.ndarray) -> Self:
        return cls(
            len(rewards), *(float(np.nansum(each, dtype=float)) for each in (rewards, np.abs(rewards)))
        )

    def __add__(self, other: Self) -> "Tally":
        return Tally(self.rows + other.rows, self.reward + other.reward, self.magnitude + other.magnitude)


@dataclass
class Ledger:
    read: Tally
    transitions: Tally = Tally()
    # By the reason, which follows "rows" in a sentence.
    left_out: dict[str, Tally] = field(default_factory=dict)
    # For rows whose loss the user has not accepted: the advice that settles it.
    unsettled: dict[str, str] = field(default_factory=dict)

    def leave_out(self, rewards: np.ndarray, reason: str, advice: str | None = None) -> None:
        if len(rewards):
            self.left_out[reason] = self.left_out.get(reason, Tally()) + Tally.of(rewards)
            if advice:
                self.unsettled[reason] = advice

    def check_losses(self, warnings: list[str]) -> None:
        """Stop where most of the reward or of the steps would not reach training."""
        losses = {reason: self.left_out[reason] for reason in self.unsettled}
        if not losses:
            return
        lost = sum(losses.values(), Tally())
        whole = lost + self.transitions
        share, row_share = lost.magnitude / (whole.magnitude or 1), lost.rows / whole.rows
        reason = max(losses, key=lambda each: (losses[each].magnitude, losses[each].rows))
        finding = (
            f"{lost.rows:,} of {whole.rows:,} rows are left out, with {share:.0%} of the reward: "
            f"{losses[reason].rows:,} rows {reason}. {self.unsettled[reason]}"
        )
        if not self.transitions.rows:
            raise UserError(f"no step is left. {finding}")
        # Episodes of two rows lose half of both, and no more than their share.
        most = share > max(1 / 2, 1.2 * row_share) or row_share > 1 / 2
        if most and lost.rows > 1:
            raise UserError(finding)
        if most or share > min(max(NOTABLE_SHARE, DISPROPORTION * row_share), 1 / 2):
            warnings.append(finding)

    def as_json(self) -> dict[str, Any]:
        def entry(tally: Tally) -> dict[str, Any]:
            return {"rows": tally.rows, "reward": tally.reward}

        return {
            "read": entry(self.read),
            "transitions": entry(self.transitions),
            "left_out": [{"reason": reason, **entry(tally)} for reason, tally in self.left_out.items()],
        }
