"""Which actions were allowed in each step, and how likely the logger was to take its own."""

import numpy as np

from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.data.logs.episodes.breaks import leads_on
from offpath_bench.data.logs.rows import Rows, below
from offpath_bench.data.logs.spaces.actions import FoundActions
from offpath_bench.data.logs.spaces.answers import read_actions
from offpath_bench.data.logs.spaces.decoding import Columns, label_cells
from offpath_bench.data.tables.table import Table
from offpath_bench.support.errors import UserError


def adopt_choices(rows: Rows, run: Columns) -> FoundActions | None:
    """Put masked rows into a run's choices. Rows that lack an action would misread their own mask."""
    names, masks = rows.names["action"], rows.names.get("action_mask")
    if not (masks and run.mask_names) or sorted(names) != sorted(run.action_names):
        return None
    cells = dict(zip(names, rows.values["action"].T, strict=True))
    for index, labels in rows.labels["action"].items():
        cells[names[index]] = label_cells(labels)[cells[names[index]].astype(int)]
    indices = read_actions(Table(names, cells, rows.place, warnings=rows.warnings), run)
    for role in ("action_mask", "next_action_mask", "final_action_mask"):
        if role in rows.values:
            if (width := rows.values[role].shape[1]) != len(masks):
                raise UserError(f"the {role} has {width} columns, and the action_mask {len(masks)}")
            rows.values[role] = by_name(rows.values[role], masks, run.mask_names, rows.warnings)
    rows.names |= {"action": run.action_names, "action_mask": run.mask_names}
    return FoundActions(indices, run.spaces.actions, "option", run.encoding.choices)


def by_name(masks: np.ndarray, own: list[str], wanted: list[str], warnings: list[str]) -> np.ndarray:
    """The masks in a run's columns."""
    absent, surplus = (
        [name for name in wanted if name not in own],
        [name for name in own if name not in wanted],
    )
    if absent and surplus:
        raise UserError(f"the mask lacks the run's columns {listed(absent)}, and has {listed(surplus)}")
    if absent:
        warnings.append(f"the mask lacks {listed(absent)}, so it is taken never to allow that")
    if surplus:
        warnings.append(f"ignored the mask columns {listed(surplus)}, which the run does not have")
    never = np.zeros_like(masks[:, 0])
    return np.column_stack([masks[:, own.index(name)] if name in own else never for name in wanted])


def find_masks(
    rows: Rows, actions: FoundActions, ends: np.ndarray, bootstrapped: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """In each row's observation and in its next one. `bootstrapped` rows have a use for the second."""
    values = rows.values
    if "action_mask" not in values:
        if "next_action_mask" in values:
            raise UserError(
                "a next_action_mask needs an action_mask; name it with --column action_mask=NAMES"
            )
        return None, None
    for role in ("action_mask", "next_action_mask"):
        if role in values and values[role].shape[1] != actions.space.choices:
            raise UserError(
                f"the {role} has {values[role].shape[1]} columns, and the actions are {actions.space}"
            )
    rows.refuse(
        np.isnan(values["action_mask"]),
        "action_mask",
        "a mask holds 1 for an allowed action, and 0 otherwise",
    )
    masks = values["action_mask"] == 1
    if (forbidden := ~masks[np.arange(len(rows)), actions.values]).any():
        raise UserError(
            f"{rows.first(forbidden)} takes an action that its mask forbids, as {forbidden.sum():,} of "
            f"{len(rows):,} rows do. A mask holds 1 for each allowed action, in the order of the choices"
        )
    stored = values.get("next_action_mask", values.get("final_action_mask"))
    following = np.zeros_like(masks) if stored is None else stored == 1
    from_below = ~ends & ~following.any(1)
    if "next_observation" in values:
        from_below &= leads_on(values["observation"], values["next_observation"])
    following[from_below] = masks[below(from_below)]
    unknown = ~following.any(1)
    if (guessed := unknown & bootstrapped).any():
        rows.warnings.append(
            f"{guessed.sum():,} rows have no mask for the next observation, first {rows.first(guessed)}, "
            "so all actions count as allowed there. If there is one, give --column next_action_mask=NAMES"
        )
    following[unknown] = True
    return masks, following


def find_propensities(rows: Rows, actions: FoundActions) -> np.ndarray | None:
    if (values := rows.values.get("propensity")) is None:
        return None
    if actions.space.choices:
        rule = "a propensity is the probability of the row's action, above 0 and at most 1"
        rows.refuse(~((values > 0) & (values <= 1 + 1e-6)), "propensity", rule)
        return np.minimum(values, 1)
    rows.refuse(~(values > 0), "propensity", "a propensity is the density of the row's action, above 0")
    return values
