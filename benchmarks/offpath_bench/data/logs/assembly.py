"""The one path from any source's rows to episodes."""

import numpy as np
import pandas as pd

from offpath_bench.data.logs.columns.gathering import gather
from offpath_bench.data.logs.columns.parts import Parts
from offpath_bench.data.logs.columns.roles import listed, suspicious
from offpath_bench.data.logs.dataset import Logs, Steps
from offpath_bench.data.logs.encoding import Encoding, Input
from offpath_bench.data.logs.episodes import layouts
from offpath_bench.data.logs.episodes.boundaries import find_ends
from offpath_bench.data.logs.episodes.breaks import mark_breaks
from offpath_bench.data.logs.episodes.ordering import put_in_order
from offpath_bench.data.logs.episodes.padding import leave_out_padding
from offpath_bench.data.logs.ledger import Tally
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.rows import Rows
from offpath_bench.data.logs.spaces import observations
from offpath_bench.data.logs.spaces.actions import find_actions
from offpath_bench.data.logs.spaces.decoding import Columns
from offpath_bench.data.logs.spaces.masks import adopt_choices, find_masks, find_propensities
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.spaces import Spaces

CUT_OFF = "that are cut off and have no next observation"


def assemble(
    parts: Parts, parts_are_files: bool, task: Task | None, discrete: bool, like: Columns | None
) -> Logs:
    selection, rows = parts.selection, gather(parts)
    reading, facts = selection.reading, selection.facts
    if task and rows.images:
        raise UserError(f"its observations hold images, and {task.name}'s do not")
    if facts.encoding is not None:
        # An import's rows are steps already.
        reading = reading.model_copy(update={"layout": reading.layout or "steps"})
    rows.warnings += facts.warnings + (facts.provenance.mismatches(task) if task else [])
    if near := suspicious(parts.ignored, selection.given):
        rows.warnings.append(
            f"ignored {listed(list(near))}; to read such a column, name it with --column ROLE=NAMES, "
            f"where the role may be {' or '.join(dict.fromkeys(near.values()))}"
        )
    if "is_last" in parts.ignored and reading.layout is None and "next_observation" not in rows.values:
        rows.warnings.append(
            "logs with 'is_last' mostly have one row an episode that is no step. For RLDS, give "
            "--layout final-row, and for Dreamer, --layout reset-first"
        )
    _leave_only_steps(rows, reading, parts_are_files)
    ends, terminated = find_ends(rows, reading, task.time_limit if task else None)
    following = observations.next_observations(rows, ends, reading.missing == "indicate")
    lacking = ends & (True if following is None else np.isnan(following).all(1))
    inputs, own, following = _encode(
        rows, following, lacking, task if facts.encoding is None else None, facts.encoding
    )
    if task and task.spaces and (task.spaces.observation_size != own.shape[1]):
        raise UserError(
            f"its observations have {own.shape[1]} columns, and {task.name}'s {task.spaces.observation_size}"
        )
    # An import's actions are indices into its own choices.
    adopted = adopt_choices(rows, like) if like and facts.encoding is None else None
    actions = adopted or find_actions(rows, reading, facts, task, discrete)
    masks = find_masks(rows, actions, ends, ~lacking & ~terminated)
    groups = rows.values.get("group")
    starts = np.cumsum([0, *(len(each.encoded_names("")) for each in inputs)]).tolist()
    images = {starts[column] if inputs else column: each for column, each in rows.images.items()}
    steps = Steps(
        own,
        actions.values,
        rows.values["reward"],
        terminated,
        ends,
        following,
        *masks,
        find_propensities(rows, actions),
        None if groups is None else pd.factorize(groups)[0],
        images=images,
    )
    _close_ledger(rows, steps, reading)
    names = rows.names | facts.names
    return Logs(
        steps=steps,
        spaces=Spaces(
            own.shape[1], actions.space, tuple((column, each.shape[1:]) for column, each in images.items())
        ),
        actions_from=actions.origin,
        observation_names=names["observation"],
        action_names=names["action"],
        mask_names=names.get("action_mask", []),
        encoding=facts.encoding or Encoding(inputs, actions.choices),
        has_reward="reward" in rows.names,
        ledger=rows.ledger,
        provenance=facts.provenance,
        ignored=parts.ignored,
        warnings=rows.warnings,
    )


def _leave_only_steps(rows: Rows, reading: Reading, parts_are_files: bool) -> None:
    if reading.max_gap and "time" not in rows.values:
        raise UserError("--max-gap needs a time; name it with --column time=NAME")
    # A buffer's tail has neither ids nor times, and an episode's is found only once its rows are together.
    if reading.layout != "steps":
        leave_out_padding(rows, "part")
    put_in_order(rows, parts_are_files)
    if reading.layout != "steps" and rows.has_ids:
        leave_out_padding(rows, "episode")
    mark_breaks(rows, parts_are_files, reading)
    if reading.missing == "error":
        observations.refuse_missing(rows)
    layouts.pair_rows(rows, reading)


def _encode(
    rows: Rows, following: np.ndarray | None, lacking: np.ndarray, task: Task | None, stored: Encoding | None
) -> tuple[tuple[Input, ...], np.ndarray, np.ndarray | None]:
    own, labels, present = rows.values["observation"], rows.labels["observation"], np.flatnonzero(~lacking)
    if stored and (labels or rows.labels["action"]):
        raise UserError("its columns were encoded when it was imported, so --categorical cannot apply")
    known = following if following is None or not lacking.any() else following[present]
    if stored or not (inputs := observations.find_inputs(rows, known, task)):
        return (), own, following

    def where(row: int, column: int) -> str:
        return f"{rows.place(row)}, column {rows.names['observation'][column]!r}"

    own = observations.encoded(own, labels, inputs, where)
    if known is None:
        return inputs, own, None
    following = np.full_like(own, np.nan)
    following[present] = observations.encoded(
        known, labels, inputs, lambda row, column: f"the next observation of {where(present[row], column)}"
    )
    return inputs, own, following


def _close_ledger(rows: Rows, steps: Steps, reading: Reading) -> None:
    dropped, ledger = steps.dropped, rows.ledger
    if rows.flagged[dropped].all() or reading.ends == "terminal":
        remedy = (
            "A flag, a gap or the time limit marks them as cuts. If they are true ends, read the log without "
        )
        remedy += "it (as with --column truncated=) and give --ends terminal; otherwise give"
    else:
        remedy = "If the episodes really end there, give --ends terminal; if they are cut off,"
    accepted = reading.ends == "cut" and not dropped.all()
    ledger.leave_out(steps.rewards[dropped], CUT_OFF, None if accepted else f"{remedy} --ends cut")
    ledger.transitions = Tally.of(steps.rewards[~dropped])
    ledger.check_losses(rows.warnings)
