"""The files of one run. Loads without torch."""

import csv
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self
from zipfile import is_zipfile

from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.regimes.catalog import LOGS
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.run import Cell, Run
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import digest, read_json, replacing, write_json
from offpath_bench.support.versions import versions
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS, Task, unsimulated_task
from offpath_bench.tasks.spaces import Spaces

# Covers every file in the folder.
FORMAT_VERSION = 1
MEMBERS_NAME = "members.json"
# The further files of arrays that a run may have.
EXTRAS = ("held_out", "episodes")
COLUMN_NAMES = ("observation_names", "action_names", "mask_names")
PHASES = ("setup", "collection", "updates", "evaluation", "checkpoints")


@dataclass(frozen=True, kw_only=True)
class Result:
    status: Literal["ok", "diverged", "failed", "skipped"]
    reason: str | None = None
    final_return: float | None = None
    env_steps: int | None = None
    threshold_iterations: int | None = None
    threshold_env_steps: int | None = None
    value_estimate: float | None = None
    true_value: float | None = None
    fqe_estimate: float | None = None
    far_actions: float | None = None
    discounted_return: float | None = None
    data_discounted_return: float | None = None
    seconds: float | None = None
    seconds_by_phase: dict[str, float] | None = None
    device: str | None = None
    hardware: str | None = None
    engine: str | None = None
    precision: str | None = None
    seeds_together: int | None = None
    dataset_steps: int | None = None
    data_return: float | None = None
    data_sha256: str | None = None
    version: str | None = None
    commit: str | None = None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, run: Run, out: Path) -> Self:
        return cls(out if run.alone else out / "runs" / run.name)

    @classmethod
    def all_in(cls, out: Path) -> dict[str, Self]:
        """By their runs' ids."""
        return {path.name.rpartition("_")[2]: cls(path) for path in out.glob("runs/*")}

    @property
    def settings_path(self) -> Path:
        return self.path / "settings.json"

    @property
    def policy_path(self) -> Path:
        return self.path / "policy.npz"

    @property
    def agent_path(self) -> Path:
        return self.path / "agent.npz"

    def extra_path(self, name: str) -> Path:
        return self.path / f"{name}.npz"

    @property
    def data_path(self) -> Path:
        """Only `offpath train` keeps its data."""
        return self.path / "training_data.npz"

    @property
    def first(self) -> "RunFolder":
        """The arrays of the run that it goes on from, until it has finished."""
        return RunFolder(self.path / "start")

    @property
    def logs_path(self) -> Path:
        return self.path / "logs"

    @property
    def error_path(self) -> Path:
        return self.path / "error.txt"

    @property
    def result_path(self) -> Path:
        return self.path / "result.json"

    def require_free_for(self, run: Run) -> None:
        """So that neither another run nor a user's file is written over."""
        out = self.path
        if not out.exists() or (out.is_dir() and all(each.name.startswith(".") for each in out.iterdir())):
            return
        with suppress(OSError, UserError, KeyError):
            stored, logs = self.settings(), run.cell.dataset
            # An id leaves out the columns' names, by which the run reads requests and answers them.
            if stored["run_id"] == run.id and not (
                isinstance(logs, LogsRecipe)
                and any(stored["dataset"].get(names, []) != getattr(logs, names) for names in COLUMN_NAMES)
            ):
                return
        raise UserError(
            f"{out} holds other files, or a run with other data or settings; choose another --out"
        )

    def start_with_data(self, run: Run, steps: Steps, task: Task | None = None) -> Run:
        """The run as one that reads the folder's own copy of its logs, wherever their source goes."""
        assert isinstance(run.cell.dataset, LogsRecipe)
        run = replace(
            run, cell=replace(run.cell, dataset=replace(run.cell.dataset, copy=str(self.data_path)))
        )
        self.start(run, task)
        steps.save(self.data_path)
        return run

    def start(self, run: Run, task: Task | None = None) -> None:
        """Record the resolved settings, and clear what an earlier attempt left.

        A loaded run gives its `task`, so that its stored name imports nothing.
        """
        for stale in (self.result_path, self.error_path):
            stale.unlink(missing_ok=True)
        labels = {"run_id": run.id, "matrix": run.matrix, "variant": run.variant, "seed": run.seed}
        spaces = (task or run.task).spaces
        write_json(
            self.settings_path,
            {**labels, **asdict(run.cell), "spaces": spaces and asdict(spaces), "versions": versions()},
            FORMAT_VERSION,
        )

    def settings(self) -> dict[str, Any]:
        return read_json(self.settings_path, FORMAT_VERSION)

    def stored_run(self, failed_too: bool = False) -> Run:
        """The finished run that it holds."""
        if not (self.result() if failed_too else self.is_finished()):
            raise UserError(
                f"{self.path} is not the folder of a finished run: the --out of `offpath train`, "
                "or a folder under runs/ in that of `offpath run`"
            )
        try:
            return self._run(self.settings())
        except (KeyError, TypeError) as error:
            raise UserError(f"{self.settings_path} is damaged ({error!r})") from error

    def _run(self, settings: dict[str, Any]) -> Run:
        cell = {each.name: settings[each.name] for each in fields(Cell) if each.name in settings}
        if cell["regime"] == LOGS:
            copy = str(self.data_path) if self.data_path.exists() else None
            cell["dataset"] = LogsRecipe.from_json(cell["dataset"], copy)
        elif cell["dataset"]:
            cell["dataset"] = DatasetRecipe(**cell["dataset"])
        return Run(settings["matrix"], Cell(**cell), settings["seed"], settings["variant"])

    def stored_task(self) -> Task:
        """What the policy fits. No simulator is made, so a name in the file imports nothing."""
        settings = self.settings()
        if settings["spaces"] is None:
            return PCL_PAPER_TASKS[settings["task"]]
        return unsimulated_task(Spaces.from_json(settings["spaces"]), settings["time_limit"])

    def write_curve(self, points: list[dict[str, float]], name: str = "curve.csv") -> None:
        columns = list(dict.fromkeys(name for point in points for name in point))
        with (
            replacing(self.path / name) as scratch,
            scratch.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(points)

    def curve(self, name: str = "curve.csv") -> list[dict[str, float]]:
        """Each point has the figures that were measured."""
        path = self.path / name
        if not path.exists():
            return []
        try:
            with path.open(newline="", encoding="utf-8-sig") as file:
                return [
                    {key: float(text) for key, text in row.items() if text} for row in csv.DictReader(file)
                ]
        except (ValueError, TypeError, csv.Error) as error:
            raise UserError(f"{path} is damaged ({error}); delete it to go on without this curve") from error

    def finish(self, result: Result) -> None:
        """The last file to be written: a run without it is run again."""
        write_json(self.result_path, asdict(result), FORMAT_VERSION)

    def fail(self, reason: str, details: str) -> None:
        self.finish(Result(status="failed", reason=reason, version=versions()["offpath"]))
        self.error_path.write_text(details, encoding="utf-8")

    def result(self) -> Result | None:
        if not self.result_path.exists():
            return None
        stored = read_json(self.result_path, FORMAT_VERSION)
        return Result(**{each.name: stored[each.name] for each in fields(Result) if each.name in stored})

    def is_finished(self) -> bool:
        result = self.result()
        return result is not None and result.status != "failed"

    def has_checkpoint(self) -> bool:
        return any(each.name != MEMBERS_NAME for each in self.path.glob("checkpoints-*/*"))

    def has_failed(self) -> bool:
        result = self.result()
        return result is not None and result.status == "failed"

    def has_policy(self) -> bool:
        """A result outlives its weights, which may have been deleted for their space or copied in part."""
        return self.is_finished() and is_zipfile(self.policy_path)


def checkpoints_path(runs: list[Run], out: Path, device_kind: str) -> Path:
    """A population's, in its first member's folder. Random streams cannot move between a CPU and a GPU."""
    return RunFolder.of(runs[0], out).path / f"checkpoints-{digest([device_kind, *(run.id for run in runs)])}"


def list_members(runs: list[Run], checkpoints: Path) -> None:
    write_json(checkpoints / MEMBERS_NAME, {"ids": [run.id for run in runs]}, FORMAT_VERSION)


def listed_members(out: Path) -> list[list[str]]:
    """The ids in each population that has begun."""
    found = []
    for path in sorted(out.glob(f"runs/*/checkpoints-*/{MEMBERS_NAME}")):
        # Another job may have finished meanwhile.
        with suppress(FileNotFoundError):
            found.append(read_json(path, FORMAT_VERSION)["ids"])
    return found
