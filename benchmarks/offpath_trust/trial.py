"""What Offpath says on one log, beside the truth."""

from typing import Any

import pandas as pd

import offpath_bench as ob
from offpath_bench.api.selecting import plan_selection
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.spaces.requests import read_request
from offpath_bench.data.logs.translation import as_labels
from offpath_bench.runs.contents import Contents
from offpath_bench.selection.outcome import conclude
from offpath_bench.selection.training import train_here
from offpath_bench.support.streams import CPU
from offpath_trust.case import Case, Rule

Rows = list[dict[Any, Any]]
SEED = 0


def select_on(case: Case) -> dict[str, Rows]:
    """The steps of `offpath_bench.select`, with its defaults. Each candidate's true gain is needed too."""
    plan = plan_selection(ob.load_logs(case.frame, **case.reading), Reading(), None, case.gamma, None, SEED)
    trained = train_here(plan, CPU)
    outcome = conclude(plan, trained)
    horizon = outcome.judgement.horizon
    truths = {each.run.id: case.gain_of(_as_rule(each), horizon) for each in trained}
    table, truth = outcome.table(), truths[outcome.best.run.id]
    table["true_gain"] = [truths[each].value for each in table.pop("run_id")]
    return {
        "candidates": table.assign(case=case.name).to_dict("records"),
        "verdicts": [_verdict_row(case, "chosen", outcome.estimates(), *truth)],
    }


def judge_worse(case: Case) -> dict[str, Rows]:
    """On the whole log, where a small error is likeliest to pass for a gain."""
    assert case.worse is not None
    estimates = ob.evaluate(case.worse, ob.load_logs(case.frame, **case.reading), gamma=case.gamma, seed=SEED)
    truth = case.gain_of(case.worse, int(estimates["horizon"].iloc[0]))
    return {"verdicts": [_verdict_row(case, "slightly worse", estimates, *truth)]}


def _as_rule(contents: Contents) -> Rule:
    """`predict`, without its further columns."""
    seeds = iter(range(2**62))
    return lambda rows: as_labels(
        contents.actions(*read_request(rows, contents.recipe), next(seeds)), contents.recipe
    )


def _verdict_row(
    case: Case, policy: str, estimates: pd.DataFrame, gain: float, error: float
) -> dict[str, Any]:
    first, *others = estimates.to_dict("records")
    horizon, gains = first["horizon"], ("gain", "gain_low", "gain_high")
    logger_value = case.logger_value(horizon)
    return {
        "case": case.name,
        "policy": policy,
        **case.traits,
        **{name: first[name] for name in ("verdict", "horizon", "untried_actions", *gains)},
        "judged_episodes": first["episodes"],
        "true_gain": gain,
        "true_gain_error": error,
        "logger_value": logger_value,
        "optimal_gain": case.optimum(horizon) - logger_value if case.optimum else None,
        "return_std": case.frame.groupby("episode")["reward"].sum().std(),
        "effective_sample_size": estimates["effective_sample_size"].max(),
        **{f"{row['estimator']}_{name}": row[name] for row in others for name in gains},
    }
