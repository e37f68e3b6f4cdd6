"""A selection as one HTML page, which needs no other file."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import numpy as np

from offpath_bench.evaluation.judgement import MIN_EFFECTIVE_SIZE
from offpath_bench.evaluation.settings import CONFOUNDING
from offpath_bench.report.page import template
from offpath_bench.report.style import report_style
from offpath_bench.selection.outcome import Outcome
from offpath_bench.selection.page import figures
from offpath_bench.selection.page.differences import ChoiceDifference, difference_of
from offpath_bench.selection.page.places import MAX_COLUMNS, breakdowns
from offpath_bench.selection.plan import Plan
from offpath_bench.selection.split import PARTS
from offpath_bench.support import wording
from offpath_bench.support.files import replacing

# Each one's name, and what it does.
ESTIMATORS = {
    "fqe": ("fitted Q evaluation", "learns from the logs what each action leads to. The verdict rests on it"),
    "doubly_robust": ("doubly robust", "corrects that model by the rewards that were really logged"),
    "importance_sampling": (
        "importance sampling",
        "counts an episode's rewards only as long as the logger happened to act as the policy would",
    ),
}


def write_page(outcome: Outcome, path: Path) -> None:
    estimates: list[dict[Any, Any]] = outcome.estimates().to_dict("records")
    for row in estimates:
        row["name"], row["method"] = ESTIMATORS.get(row["estimator"], (row["estimator"], ""))
    with report_style():
        text = template("offpath_bench.selection.page", "selection.html").render(
            outcome=outcome,
            confounding=CONFOUNDING,
            estimates=estimates,
            min_effective_size=MIN_EFFECTIVE_SIZE,
            gains=figures.gain_intervals(estimates),
            **_differences(outcome),
            candidates=outcome.table().to_dict("records"),
            parts=_parts(outcome.plan),
            **{name: getattr(wording, name) for name in ("number", "percent", "counted", "label")},
            base64=lambda content: b64encode(content).decode(),
        )
    with replacing(path) as scratch:
        # A file's name in a warning may not be valid Unicode.
        scratch.write_bytes(text.encode(errors="replace"))


def _differences(outcome: Outcome) -> dict[str, Any]:
    logs, steps = outcome.plan.logs, outcome.plan.steps("verdict")
    masks = steps.action_masks
    request = {"observation": steps.observations} | ({} if masks is None else {"action_mask": masks})
    actions = outcome.best.actions(request, steps.images, outcome.plan.settings.seed)
    difference = difference_of(steps.actions, actions, logs)
    amounts = [] if isinstance(difference, ChoiceDifference) else difference.amounts()
    return {
        "difference": difference,
        "amounts": amounts,
        "distributions": [figures.distributions(each) for each in amounts],
        "forced_steps": 0 if masks is None else int((masks.sum(1) == 1).sum()),
        "breakdowns": breakdowns(difference, steps, logs),
        "max_columns": MAX_COLUMNS,
    }


def _parts(plan: Plan) -> dict[str, dict[str, int]]:
    steps = plan.logs.steps
    return {
        part: {
            "groups": len(np.unique(steps.units[plan.split == part])),
            "episodes": int((plan.split == part).sum()),
            "steps": int(steps.lengths[plan.split == part].sum()),
        }
        for part in PARTS
    }
