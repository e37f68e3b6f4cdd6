"""Which tasks have an expert. Loads without torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offpath_bench.support.files import cache_folder, read_json, slug
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS, References

FORMAT_VERSION = 1
BUNDLED = Path(__file__).parent / "bundled"


@dataclass(frozen=True)
class ExpertFiles:
    """An expert's weights, and the record of how they were trained and what they score."""

    folder: Path
    task: str

    @property
    def weights_path(self) -> Path:
        return self.folder / f"{slug(self.task)}.npz"

    @property
    def record_path(self) -> Path:
        return self.weights_path.with_suffix(".json")

    def record(self) -> dict[str, Any]:
        return read_json(self.record_path, FORMAT_VERSION)

    def references(self) -> References:
        record = self.record()
        measured = record["measured"]
        return References(
            random=measured["random_return"],
            expert=measured["return_mean"],
            source=f"{measured['episodes']} episodes each of uniformly random actions and of the expert "
            f"{record['weights_sha256'][:12]}, with a time limit of {record['time_limit']}",
        )


def user_folder() -> Path:
    return cache_folder() / "experts"


def find_expert(task: str) -> ExpertFiles | None:
    """The bundled expert comes first, so that a task's scores mean the same on every machine."""
    candidates = (ExpertFiles(folder, task) for folder in (BUNDLED, user_folder()))
    return next((files for files in candidates if files.record_path.exists()), None)


def find_references(task: str) -> References | None:
    if task in PCL_PAPER_TASKS:
        return PCL_PAPER_TASKS[task].references
    expert = find_expert(task)
    return expert.references() if expert else None
