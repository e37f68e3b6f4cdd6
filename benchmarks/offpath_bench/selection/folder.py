"""The files of a selection."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from offpath_bench.matrix.results.csv_files import write_csv
from offpath_bench.selection.outcome import Outcome
from offpath_bench.selection.page.write import write_page
from offpath_bench.selection.plan import Plan
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import read_json, write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SelectionFolder:
    path: Path

    @property
    def candidates_path(self) -> Path:
        return self.path / "candidates"

    @property
    def best_path(self) -> Path:
        return self.path / "best"

    @property
    def page_path(self) -> Path:
        return self.path / "report.html"

    @property
    def _record_path(self) -> Path:
        return self.path / "selection.json"

    def start(self, plan: Plan) -> None:
        """Refuses a folder with anything else in it, so that nothing is written over."""
        if all(each.name.startswith(".") for each in self.path.iterdir()):
            record = {
                "selection_id": plan.id,
                "data_sha256": plan.logs.steps.sha256,
                **plan.settings.model_dump(),
            }
            write_json(self._record_path, record, FORMAT_VERSION)
        with suppress(OSError, UserError):
            if read_json(self._record_path, FORMAT_VERSION).get("selection_id") == plan.id:
                return
        raise UserError(
            f"{self.path} holds other files, a damaged selection.json, or a selection with other data or "
            "settings; choose another --out"
        )

    def remember(self, name: str, kind: Any, work: Callable[[], Any]) -> Any:
        """Keep a stage's result, so that a selection that was stopped does not repeat it."""
        record, adapter = read_json(self._record_path, FORMAT_VERSION), TypeAdapter(kind)
        with suppress(KeyError, ValidationError):
            return adapter.validate_python(record[name])
        found = work()
        write_json(self._record_path, record | {name: adapter.dump_python(found)}, FORMAT_VERSION)
        return found

    def finish(self, outcome: Outcome) -> None:
        """Files that are there already stay, with whatever the user has added to them."""
        plan = outcome.plan
        episodes = {
            "episode": np.arange(len(plan.split)) + 1,
            "steps": plan.logs.steps.lengths,
            "part": plan.split,
        }
        tables = {
            "selection": outcome.table(),
            "estimates": outcome.estimates(),
            "split": pd.DataFrame(episodes),
        }
        outcome.best.save(self.best_path)
        for name, table in tables.items():
            if not (path := self.path / f"{name}.csv").exists():
                write_csv(table, path)
        if not self.page_path.exists():
            write_page(outcome, self.page_path)
