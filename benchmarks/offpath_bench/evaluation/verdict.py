"""From the estimates to one word and one sentence."""

import math
from dataclasses import dataclass
from typing import Literal

from offpath_bench.evaluation.judgement import Finding, Judgement
from offpath_bench.support.wording import counted, number

Word = Literal["better", "worse", "undecided", "unsupported"]
# "logs" is for a policy of which nothing is known, such as a function.
JudgedOn = Literal["training", "held_out", "new", "logs"]

MIN_UNITS = 10
MAX_UNTRIED_CHOICES, MAX_UNTRIED_AMOUNTS = 0.1, 0.2
# An interval shows a true gain four times in five once the gain is this many of its half widths.
POWER = 1.43
# Asking for more than this many times the logs would settle nothing in practice.
MAX_GROWTH = 100
# Of a value. Where every reward is the same, the gains are rounding errors, and may all agree.
ROUNDING = 1e-9

EPISODES = {
    "training": "{} that it was trained on, which may flatter it",
    "held_out": "{} held out from its training and choice",
    "new": "{} that it has not seen",
    "logs": "{}",
}


@dataclass(frozen=True)
class Verdict:
    word: Word
    sentence: str
    judged_on: JudgedOn


def is_supported(untried_share: float, is_discrete: bool) -> bool:
    return untried_share <= (MAX_UNTRIED_CHOICES if is_discrete else MAX_UNTRIED_AMOUNTS)


def decide(judgement: Judgement, judged_on: JudgedOn) -> Verdict:
    word, finding, remedy = _conclude(judgement, judged_on)
    sample = counted(judgement.episodes, "episode")
    if judgement.units != judgement.episodes:
        sample += f" of {counted(judgement.units, 'group')}"
    return Verdict(word, f"On {EPISODES[judged_on].format(sample)}, {finding}; {remedy}.", judged_on)


def _conclude(judgement: Judgement, judged_on: JudgedOn) -> tuple[Word, str, str]:
    (first, *others), kind = (
        judgement.findings,
        "episodes" if judgement.units == judgement.episodes else "groups",
    )
    gain, trial = first.gain, "a trial of the policy beside the logger"
    if judgement.units < MIN_UNITS:
        return "undecided", "there is too little data for a verdict", f"it takes at least {MIN_UNITS} {kind}"
    if not is_supported(judgement.untried_actions, judgement.is_discrete):
        share = f"{judgement.untried_actions:.0%} of the states"
        finding = f"the policy cannot be judged, since in {share} it does what the logger did not try there"
        return "unsupported", finding, "logs that try those actions would settle it"
    if not math.isfinite(gain.low):
        return "unsupported", "the fit gives no finite estimate", "check the policy's actions for huge values"
    if dissent := next((each for each in others if _contradicts(each, first)), None):
        figures = ", ".join(
            f"{number(each.gain.estimate, '+')} by {each.estimator}" for each in (first, dissent)
        )
        remedy = "check the propensities, and that the observations hold all that the logger acted on"
        return "unsupported", f"the estimators disagree on the policy's gain ({figures})", remedy
    figures = (
        f"{number(gain.estimate, '+')} an episode on the logger's {number(judgement.logger_value)} "
        f"(95% interval {number(gain.low, '+')} to {number(gain.high, '+')})"
    )
    if side := _side(first):
        proof = "new logs" if judged_on == "training" else trial
        return side, f"the policy is {side} than the logger, by {figures}", f"{proof} would confirm it"
    growth = (
        (POWER * (gain.high - gain.estimate) / gain.estimate) ** 2
        if abs(gain.estimate) > _rounding(first)
        else math.inf
    )
    remedy = f"a difference so small would take over {MAX_GROWTH} times as many {kind} to show"
    if growth <= MAX_GROWTH:
        needed = float(f"{growth * judgement.units:.2g}")
        remedy = f"about {needed:,.0f} {kind} would show a difference of that size"
    return "undecided", f"the policy is neither clearly better nor clearly worse, at {figures}", remedy


def _rounding(finding: Finding) -> float:
    return ROUNDING * abs(finding.value.estimate)


def _side(finding: Finding) -> Literal["better", "worse"] | None:
    rounding = _rounding(finding)
    return "better" if finding.gain.low > rounding else "worse" if finding.gain.high < -rounding else None


def _contradicts(other: Finding, first: Finding) -> bool:
    """A gap that leaves the answer as it is does not count."""
    are_apart = other.gain.low > first.gain.high or other.gain.high < first.gain.low
    return other.is_reliable and are_apart and _side(other) != _side(first)
