"""A finished run, as a user's program sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tensordict import TensorDict

from offpath_bench.algorithms.blueprint import Builder
from offpath_bench.data.logs.spaces.requests import read_request
from offpath_bench.runs.contents import Contents
from offpath_bench.support.errors import UserError
from offpath_bench.support.streams import greedy

# BCQ holds several candidates for each row.
ROWS_AT_ONCE = 4096
COUNTS = ("updates", "iterations", "env_steps", "data_steps")


class TrainedRun:
    """What `train` and `load_run` return. It is held in memory, and never changes."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._logs = contents, contents.recipe
        self._device, self._policy = contents.device, contents.policy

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
        """An action for each row, under the names of the log's action columns.

        `frame` has the log's observation columns, and those of its action mask if it had one. `seed` decides
        the draws of a policy that samples, such as BCQ's. An unknown category raises a `ValueError`.
        """
        request = read_request(frame, self._logs)
        rows = TensorDict(request, len(request["observation"]), device=self._device)
        with greedy(seed, self._device):
            parts = [self._policy(part)["action"].cpu() for part in rows.split(ROWS_AT_ONCE)]
        actions, names, choices = (
            torch.cat(parts).numpy(),
            self._logs.action_names,
            self._logs.encoding.choices,
        )
        space = self._logs.spaces.actions
        if choices:
            answers = pd.DataFrame(choices, columns=names).iloc[actions]
        else:
            # Rounding may carry an action a little past its bound.
            kept = (
                actions if space.choices else np.clip(actions, *np.array([space.low, space.high], np.float32))
            )
            answers = pd.DataFrame(kept, columns=names)
        return answers.set_axis(frame.index if isinstance(frame, pd.DataFrame) else range(len(answers)))


def contents_of(run: TrainedRun | str | Path, builder: Builder | None = None) -> Contents:
    """Of a run, or of its folder."""
    if isinstance(run, TrainedRun):
        return run._contents
    if not isinstance(run, str | Path):
        raise UserError(f"a run is what train or load_run returns, or a folder; got {type(run).__name__}")
    return Contents.load(Path(run), builder=builder)
