"""Logs that were read on their own, in the columns, encoding and action space of an earlier run."""

from dataclasses import replace

import numpy as np

from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.data.logs.dataset import Logs, Steps, step_numbers
from offpath_bench.data.logs.images import Images
from offpath_bench.data.logs.spaces.actions import BOUND_TOLERANCE
from offpath_bench.data.logs.spaces.answers import read_actions
from offpath_bench.data.logs.spaces.decoding import Columns, choices_of, decoded, image_names, label_cells
from offpath_bench.data.logs.spaces.masks import by_name
from offpath_bench.data.logs.spaces.requests import read_observations
from offpath_bench.data.tables.table import Place, Table
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.spaces import Actions

# With more rows than this share outside the bounds, the actions are probably in other units.
MAX_CLIPPED_SHARE = 0.1


def conformed(logs: Logs, recipe: Columns, clip: bool) -> Logs:
    """With `clip`, continuous actions are brought within the run's bounds."""
    # What the reading assumed about the action space no longer holds.
    warnings = [each for each in logs.warnings if not each.startswith("assumed ")]
    try:
        surplus = _match("observation", logs.observation_names, recipe.observation_names, warnings)
        surplus += _match("action", logs.action_names, recipe.action_names, warnings)
        steps = _with_observations(logs, recipe, warnings)
        steps = _with_actions(steps, logs, recipe, warnings)
        steps = _with_masks(steps, logs, recipe, warnings)
        if clip and not recipe.spaces.actions.choices:
            steps = replace(steps, actions=_clipped(steps, recipe.spaces.actions, warnings))
    except UserError as error:
        raise UserError(f"the logs do not fit the run: {error}") from None
    return replace(
        logs,
        steps=steps,
        spaces=recipe.spaces,
        observation_names=recipe.observation_names,
        action_names=recipe.action_names,
        mask_names=recipe.mask_names,
        encoding=recipe.encoding,
        ignored=logs.ignored + surplus,
        warnings=list(dict.fromkeys(warnings)),
    )


def _match(role: str, own: list[str], wanted: list[str], warnings: list[str]) -> list[str]:
    """Returns the columns that the run has no use for."""
    if lacking := [name for name in wanted if name not in own]:
        raise UserError(f"they lack its {role} columns {listed(lacking)}, and have {listed(own)}")
    if surplus := [name for name in own if name not in wanted]:
        warnings.append(f"ignored the {role} columns {listed(surplus)}, which the run does not have")
    return surplus


def _place(steps: Steps) -> Place:
    """Rows may have been sorted or left out, so their numbers in the source are unknown."""
    return lambda row: f"step {step_numbers(steps.ends)[row]} of episode {steps.ends[:row].sum() + 1}"


def _with_observations(logs: Logs, recipe: Columns, warnings: list[str]) -> Steps:
    steps, place = replace(logs.steps, images=_images_for(recipe, logs)), _place(logs.steps)
    if (logs.observation_names, logs.encoding.inputs) == (recipe.observation_names, recipe.encoding.inputs):
        return steps

    def recoded(observations: np.ndarray, place: Place) -> np.ndarray:
        table = Table(logs.observation_names, decoded(observations, logs), place, warnings=warnings)
        return read_observations(table, recipe)

    own, following = recoded(steps.observations, place), None
    if steps.next_observations is not None:
        following, present = np.full_like(own, np.nan), np.flatnonzero(~steps.lacks_next)
        following[present] = recoded(
            steps.next_observations[present], lambda row: f"the next observation of {place(present[row])}"
        )
    return replace(steps, observations=own, next_observations=following)


def _images_for(recipe: Columns, logs: Logs) -> Images:
    own = {name: logs.steps.images[column] for column, name in image_names(logs).items()}
    names = image_names(recipe)
    wanted = {names[column]: shape for column, shape in recipe.spaces.images}
    for name in recipe.observation_names:
        if (shape := own[name].shape[1:] if name in own else None) != wanted.get(name):
            found, expected = (
                f"images of {each}" if each else "no images" for each in (shape, wanted.get(name))
            )
            raise UserError(f"{name!r} holds {found}, and in the run's logs it held {expected}")
    return {column: own[name] for column, name in names.items()}


def _with_actions(steps: Steps, logs: Logs, recipe: Columns, warnings: list[str]) -> Steps:
    if (logs.action_names, choices_of(logs)) == (recipe.action_names, choices_of(recipe)):
        return steps
    if logs.spaces.actions.choices:
        cells = {name: labels[steps.actions] for name, labels in _choices(logs).columns.items()}
    else:
        cells = dict(zip(logs.action_names, steps.actions.T, strict=True))
    actions = read_actions(Table(logs.action_names, cells, _place(steps), warnings=warnings), recipe)
    propensities = steps.propensities
    if propensities is not None and len(logs.action_names) > len(recipe.action_names):
        warnings.append("ignored the propensities, which are those of more action columns than the run has")
        propensities = None
    if propensities is not None and recipe.spaces.actions.choices and (propensities > 1).any():
        where = _place(steps)(int((propensities > 1).argmax()))
        raise UserError(f"its actions are discrete, and the propensity of {where} is more than 1")
    return replace(steps, actions=actions, propensities=propensities)


def _choices(logs: Logs) -> Table:
    """A row for each discrete action."""
    labels = map(label_cells, zip(*choices_of(logs), strict=True))
    return Table(logs.action_names, dict(zip(logs.action_names, labels, strict=True)))


def _with_masks(steps: Steps, logs: Logs, recipe: Columns, warnings: list[str]) -> Steps:
    if not recipe.mask_names:
        if logs.mask_names:
            warnings.append(
                "ignored the action mask, since the run has none; its policy may choose any action"
            )
        return replace(steps, action_masks=None, next_action_masks=None)
    if not logs.mask_names:
        raise UserError(
            f"it needs the action mask {listed(recipe.mask_names)}, and they have none; "
            "name it with --column action_mask=NAMES"
        )
    assert steps.action_masks is not None and steps.next_action_masks is not None
    masks, following = (
        by_name(each, logs.mask_names, recipe.mask_names, warnings)
        for each in (steps.action_masks, steps.next_action_masks)
    )
    if (forbidden := ~masks[np.arange(len(masks)), steps.actions]).any():
        raise UserError(f"{_place(steps)(int(forbidden.argmax()))} takes an action that its mask forbids")
    # An episode's last observation may allow only actions that the run lacks, and a target needs one.
    return replace(steps, action_masks=masks, next_action_masks=following | ~following.any(1, keepdims=True))


def _clipped(steps: Steps, space: Actions, warnings: list[str]) -> np.ndarray:
    low, high = np.array([space.low, space.high], np.float32)
    actions, slack = steps.actions, BOUND_TOLERANCE * (high - low)
    outside = ((actions < low - slack) | (actions > high + slack)).any(1)
    count = f"{outside.sum():,} of {len(outside):,} rows"
    if outside.mean() > MAX_CLIPPED_SHARE:
        raise UserError(
            f"its actions are {space}, and those of {count} lie outside, "
            f"first {_place(steps)(int(outside.argmax()))}. Check their units, or train a new run"
        )
    if outside.any():
        warnings.append(f"clipped the actions of {count} to the run's, which are {space}")
    return np.where(actions < low, low, np.where(actions > high, high, actions))
