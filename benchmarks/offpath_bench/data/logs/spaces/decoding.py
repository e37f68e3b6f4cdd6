"""A policy's arrays in the user's own columns, labels and units."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from offpath_bench.data.logs.encoding import Encoding, Label
from offpath_bench.data.logs.images import Images
from offpath_bench.data.logs.spaces.choices import Choices
from offpath_bench.tasks.spaces import Spaces


class Columns(Protocol):
    """What `Logs` and `LogsRecipe` both know about the user's table."""

    @property
    def observation_names(self) -> list[str]: ...
    @property
    def action_names(self) -> list[str]: ...
    @property
    def mask_names(self) -> list[str]: ...
    @property
    def encoding(self) -> Encoding: ...
    @property
    def spaces(self) -> Spaces: ...


def image_names(columns: Columns) -> dict[int, str]:
    """By their columns among the encoded observations."""
    names = columns.encoding.encoded_names(columns.observation_names)
    return {column: names[column] for column, _ in columns.spaces.images}


def as_frame(
    observations: np.ndarray, masks: np.ndarray | None, columns: Columns, images: Images | None = None
) -> pd.DataFrame:
    """Encoded observations in the user's columns, with the masks as booleans.

    A column of whole numbers is int64, so that it can index a table. With `images`, a cell holds the array.
    """
    found = decoded(observations, columns)
    for column, stored in (images or {}).items():
        name = image_names(columns)[column]
        found[name] = np.fromiter((stored[number] for number in found[name]), object)
    if masks is not None:
        found |= {
            name: mask for name, mask in zip(columns.mask_names, masks.T, strict=True) if name not in found
        }
    return pd.DataFrame(found)


def as_labels(actions: np.ndarray, columns: Columns) -> pd.DataFrame:
    """A policy's actions under the names of the log's action columns."""
    space = columns.spaces.actions
    if space.choices:
        labels = pd.DataFrame(choices_of(columns), columns=columns.action_names)
        return labels.iloc[actions].reset_index(drop=True)
    # Rounding may carry an action a little past its bound.
    kept = np.clip(actions, *np.array([space.low, space.high], np.float32))
    return pd.DataFrame(kept, columns=columns.action_names)


def choices_of(columns: Columns) -> Choices:
    """What the action columns hold for each discrete action."""
    return columns.encoding.choices or tuple((each,) for each in range(columns.spaces.actions.choices or 0))


def decoded(observations: np.ndarray, columns: Columns) -> dict[str, np.ndarray]:
    names, found, start = columns.observation_names, {}, 0
    for name, each in zip(names, columns.encoding.inputs_for(names), strict=True):
        part = observations[:, start : start + len(each.encoded_names(name))]
        start += part.shape[1]
        if each.categories:
            found[name] = label_cells(each.categories)[part.argmax(1)]
            continue
        values = part[:, 0] if each.fill is None else np.where(part[:, 1] == 1, np.nan, part[:, 0])
        whole = (values == np.trunc(values)) & (np.abs(values) < 2.0**63)
        found[name] = values.astype(np.int64 if whole.all() else np.float32)
    return found


def label_cells(labels: Sequence[Label | None]) -> np.ndarray:
    """Numbers, unless there is text or a float would merge long ids. NaN stands for None."""
    cells = [np.nan if each is None else each for each in labels]
    return np.array(
        cells, object if any(isinstance(each, str) or abs(each) > 2**53 for each in cells) else None
    )
