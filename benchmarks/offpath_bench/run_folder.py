"""The files of one run. Loads without torch."""

import csv
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

from offpath_bench.files import read_json, replacing, slug, write_json
from offpath_bench.plan import Run
from offpath_bench.versions import versions

# Covers every file in the folder.
FORMAT_VERSION = 1
PHASES = ("setup", "collection", "updates", "evaluation", "checkpoints")


@dataclass(frozen=True, kw_only=True)
class Result:
    status: Literal["ok", "diverged", "failed", "skipped"]
    reason: str | None = None
    final_return: float | None = None
    updates_done: int | None = None
    env_steps: int | None = None
    threshold_iterations: int | None = None
    threshold_env_steps: int | None = None
    value_estimate: float | None = None
    true_value: float | None = None
    seconds: float | None = None
    seconds_by_phase: dict[str, float] | None = None
    device: str | None = None
    engine: str | None = None
    seeds_together: int | None = None
    data_return: float | None = None
    data_sha256: str | None = None
    version: str | None = None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, run: Run, out: Path) -> Self:
        return cls(out / "runs" / f"{slug(run.label)}_{run.id}")

    @property
    def policy_path(self) -> Path:
        return self.path / "policy.npz"

    @property
    def error_path(self) -> Path:
        return self.path / "error.txt"

    @property
    def result_path(self) -> Path:
        return self.path / "result.json"

    def start(self, run: Run) -> None:
        """Record the resolved settings, and clear what an earlier attempt left."""
        for stale in (self.result_path, self.error_path):
            stale.unlink(missing_ok=True)
        labels = {"run_id": run.id, "matrix": run.matrix, "variant": run.variant, "seed": run.seed}
        write_json(
            self.path / "settings.json",
            {**labels, **asdict(run.cell), "versions": versions()},
            FORMAT_VERSION,
        )

    def settings(self) -> dict[str, Any]:
        return read_json(self.path / "settings.json", FORMAT_VERSION)

    def write_curve(self, points: list[dict[str, float]], name: str = "curve.csv") -> None:
        columns = list(dict.fromkeys(name for point in points for name in point))
        with (
            replacing(self.path / name) as scratch,
            scratch.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(points)

    def finish(self, result: Result) -> None:
        """The last file to be written: a run without it is run again."""
        write_json(self.result_path, asdict(result), FORMAT_VERSION)

    def fail(self, reason: str, details: str) -> None:
        self.finish(Result(status="failed", reason=reason, version=versions()["offpath"]))
        self.error_path.write_text(details, encoding="utf-8")

    def result(self) -> Result | None:
        return Result(**read_json(self.result_path, FORMAT_VERSION)) if self.result_path.exists() else None

    def is_finished(self) -> bool:
        result = self.result()
        return result is not None and result.status != "failed"
