"""A finished run, as a user's program sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tensordict import TensorDict

from offpath_bench.algorithms.blueprint import Builder
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.spaces.requests import read_request
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.load import load
from offpath_bench.support.errors import UserError
from offpath_bench.support.streams import greedy

# BCQ holds several candidates for each row.
ROWS_AT_ONCE = 4096


class TrainedRun:
    def __init__(self, path: Path, device: str, builder: Builder | None) -> None:
        logs = RunFolder(path).stored_run().cell.dataset
        if not isinstance(logs, LogsRecipe):
            raise UserError(f"{path} was not trained on logs, so it has no columns; use load_policy")
        self._logs, self._device, self._policy = logs, torch.device(device), load(path, device, builder)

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
