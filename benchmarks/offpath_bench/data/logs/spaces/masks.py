"""Which actions were allowed in each step, and how likely the logger was to take its own."""

import numpy as np

from offpath_bench.data.logs.episodes.breaks import leads_on
from offpath_bench.data.logs.rows import Rows, below
from offpath_bench.data.logs.spaces.actions import FoundActions
from offpath_bench.support.errors import UserError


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
