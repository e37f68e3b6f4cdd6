"""From trained candidates to the choice, and the verdict on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from offpath_bench.evaluation.evidence import Decide
from offpath_bench.evaluation.judgement import Judgement, judge
from offpath_bench.evaluation.seen import with_seen
from offpath_bench.evaluation.tables import estimates_table
from offpath_bench.evaluation.verdict import Verdict, decide
from offpath_bench.runs.contents import Contents
from offpath_bench.runs.judging import deciding_of
from offpath_bench.selection.plan import Plan
from offpath_bench.selection.screening import Screened, choose, screen
from offpath_bench.support.progress import progress_of

# Gives the result of the stage with this name and type, by the function unless it is known already.
Remember = Callable[[str, Any, Callable[[], Any]], Any]


@dataclass(frozen=True, eq=False)
class Outcome:
    plan: Plan
    # For each candidate. None for one that diverged.
    screened: list[Screened | None]
    chosen: int
    best: Contents
    judgement: Judgement
    verdict: Verdict

    @property
    def name(self) -> str:
        return self.plan.candidates[self.chosen].name

    @property
    def advice(self) -> str:
        if self.verdict.word == "better":
            return f"{self.name} beats the logger."
        return f"Nothing clearly beats the logger. The best candidate is {self.name}."

    def estimates(self) -> pd.DataFrame:
        return estimates_table(self.judgement, self.verdict)

    def table(self) -> pd.DataFrame:
        """The candidates, from the chosen one down, with their figures on the episodes of the choice."""
        figures = ("gain", "standard_error", "lower_bound", "agreement", "untried_actions")
        rows = [
            {
                "algorithm": candidate.run.cell.algorithm,
                "setting": candidate.setting,
                "chosen": index == self.chosen,
                "status": "diverged" if own is None else "ok" if own.is_supported else "unsupported",
                **{name: getattr(own, name, None) for name in figures},
                "updates": candidate.run.cell.updates,
                "run_id": candidate.run.id,
            }
            for index, (candidate, own) in enumerate(zip(self.plan.candidates, self.screened, strict=True))
        ]
        table = (
            pd.DataFrame(rows)
            .astype(dict.fromkeys(figures, float))
            .assign(ok=lambda own: own["status"] == "ok")
        )
        return table.sort_values(["chosen", "ok", "lower_bound"], ascending=False, ignore_index=True).drop(
            columns="ok"
        )


def conclude(
    plan: Plan, trained: Sequence[Contents], remember: Remember = lambda name, kind, work: work()
) -> Outcome:
    settings = plan.settings

    def policy(index: int, part: str) -> Decide:
        return deciding_of(trained[index], plan.horizons[part].evidence.steps, settings.seed)

    def screening() -> list[Screened | None]:
        sound = [index for index, each in enumerate(trained) if each.result.status == "ok"]
        with progress_of("comparing the candidates") as report:
            found = screen(
                plan.horizons["choice"], [policy(each, "choice") for each in sound], settings, report
            )
        return [found[sound.index(index)] if index in sound else None for index in range(len(trained))]

    def judging() -> Judgement:
        with progress_of(f"judging {plan.candidates[chosen].name}") as report:
            return judge(
                plan.horizons["verdict"], policy(chosen, "verdict"), settings.updates, settings.seed, report
            )

    screened = remember("screening", list[Screened | None], screening)
    chosen = choose(screened)
    judgement = remember("judgement", Judgement, judging)
    extras = {
        "held_out": plan.steps("verdict").arrays(),
        "episodes": with_seen({}, plan.logs.steps, plan.split != "verdict"),
    }
    best = replace(trained[chosen], extras=extras, known_steps=plan.steps("training"))
    return Outcome(plan, screened, chosen, best, judgement, decide(judgement, "held_out"))
