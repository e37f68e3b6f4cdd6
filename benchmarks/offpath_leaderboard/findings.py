"""Each claim with its verdict, for the READMEs and the page."""

from dataclasses import dataclass

from offpath_bench.matrix.results.statistics import Interval
from offpath_bench.matrix.results.tables import Results
from offpath_leaderboard.checks import FAILS, HOLDS, TIED, UNDECIDED, measured, overall
from offpath_leaderboard.claims import CLAIMS, Claim

MARKS = {HOLDS: "✓", FAILS: "✗", TIED: "=", UNDECIDED: "?"}


@dataclass(frozen=True)
class Finding:
    claim: Claim
    verdict: str
    # To follow the verdict, where only some of the lines have it.
    extent: str
    # One for each check that has been run, with names in backticks.
    lines: list[str]


def findings(results: Results) -> list[Finding]:
    runs, found = measured(results), []
    for claim in CLAIMS:
        judged = [(check.label, *check.judge(runs)) for check in claim.checks]
        verdicts = [verdict for _, verdict, _ in judged]
        count = verdicts.count(weakest := overall(verdicts))
        extent = f" on {count} of {len(verdicts)} lines" if count < len(verdicts) else ""
        lines = [f"{MARKS[verdict]} `{label}` {_signed(each)}" for label, verdict, each in judged if each]
        found.append(Finding(claim, weakest, extent, lines))
    return found


def _signed(found: Interval) -> str:
    return f"{found.value:+z.1f} ({found.low:z.1f} to {found.high:z.1f})".replace("-", "−")
