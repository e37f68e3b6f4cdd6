"""A finished run, as a user's program sees it."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from offpath_bench.algorithms.blueprint import Builder
from offpath_bench.data.logs.spaces.requests import read_request
from offpath_bench.data.logs.translation import as_labels
from offpath_bench.data.nearness import Nearness
from offpath_bench.runs.contents import Contents
from offpath_bench.support.errors import UserError

COUNTS = ("updates", "iterations", "env_steps", "data_steps")


class TrainedRun:
    """What `train` and `load_run` return. It never changes.

    Its weights are held in memory. A loaded run reads its logs when it first needs them, as `save` does, so
    its folder must stay in place until then.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents, self._logs = contents, contents.recipe
        # A builder or a device that does not fit is refused now, and not at the first `predict`.
        _ = contents.policy

    def __repr__(self) -> str:
        run, status = self._contents.run, self._contents.result.status
        return f"<TrainedRun {run.id}: {run.cell.algorithm}, {run.cell.updates:,} updates, {status}>"

    @property
    def curve(self) -> pd.DataFrame:
        """The loss's terms at a few points of the training, and the return if the run had a task."""
        points = pd.DataFrame(self._contents.curve).dropna(axis="columns", how="all").astype(float)
        return points.astype({name: int for name in COUNTS if name in points})

    def save(self, folder: str | Path) -> None:
        """Write the folder that `offpath train` would, with a copy of the logs."""
        self._contents.save(Path(folder))

    def predict(self, frame: pd.DataFrame | Mapping[str, Any], *, seed: int = 0) -> pd.DataFrame:
        """An action for each row, under the names of the log's action columns, and two more columns.

        `critic_value` is the critic's Q of that action, in the units of the reward that it was trained on, or
        NaN without a critic. `far_from_data` says that no observation of the training logs is near the row's.
        If an action column has one of these names, it keeps it, and the other gets an underscore at its end.

        `frame` has the log's observation columns, and those of its action mask if it had one. `seed` decides
        the draws of a policy that samples, such as BCQ's. An unknown category raises a `ValueError`.
        """
        (request, images), contents = read_request(frame, self._logs), self._contents
        actions = contents.actions(request, images, seed)
        answers, nearness = as_labels(actions, self._logs), self._nearness
        far = (
            nearness.is_far(request["observation"], images)
            if nearness
            else pd.array([None] * len(actions), "boolean")
        )
        values = contents.values(request, images, actions)
        for name, column in {"critic_value": values, "far_from_data": far}.items():
            answers[next(name + "_" * n for n in count() if name + "_" * n not in answers)] = column
        return answers.set_axis(frame.index if isinstance(frame, pd.DataFrame) else range(len(answers)))

    @cached_property
    def _nearness(self) -> Nearness | None:
        try:
            return Nearness(self._contents.steps())
        except (UserError, OSError) as error:
            warnings.warn(f"far_from_data is unknown without the run's logs: {error}", stacklevel=4)
            return None


def contents_of(run: TrainedRun | str | Path, builder: Builder | None = None) -> Contents:
    """Of a run, or of its folder."""
    if isinstance(run, TrainedRun):
        return run._contents
    if not isinstance(run, str | Path):
        raise UserError(f"a run is what train or load_run returns, or a folder; got {type(run).__name__}")
    return Contents.load(Path(run), builder=builder)
