"""A judgement as a table."""

import pandas as pd

from offpath_bench.evaluation.judgement import Judgement
from offpath_bench.evaluation.resampling import Interval
from offpath_bench.evaluation.verdict import Verdict


def estimates_table(judgement: Judgement, verdict: Verdict) -> pd.DataFrame:
    """One row for each estimator. The verdict is that of them all, and rests on the first."""
    rows = [
        {
            "estimator": each.estimator,
            **_figures("value", each.value),
            "logger_value": judgement.logger_value,
            **_figures("gain", each.gain),
            "effective_sample_size": each.effective_sample_size,
            "reliable": each.is_reliable,
            "verdict": verdict.word,
            "explanation": verdict.sentence,
            "judged_on": verdict.judged_on,
            **{
                name: getattr(judgement, name) for name in ("episodes", "gamma", "horizon", "untried_actions")
            },
        }
        for each in judgement.findings
    ]
    return pd.DataFrame(rows).astype({"effective_sample_size": float})


def _figures(name: str, interval: Interval) -> dict[str, float]:
    return {name: interval.estimate, f"{name}_low": interval.low, f"{name}_high": interval.high}
