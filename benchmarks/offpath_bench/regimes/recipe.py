"""All that determines a dataset, known before any data exists. Loads without torch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from offpath_bench.support.files import cache_folder, digest, slug

# Raise it when the same recipe would give other data.
REVISION = 1


@dataclass(frozen=True, kw_only=True)
class DatasetRecipe:
    task: str
    task_revision: int
    time_limit: int
    regime: str
    steps: int
    seed: int
    expert_sha256: str | None
    # The options and the revision of the DDPG agent, where one collects the data.
    behaviour: dict[str, Any] | None = field(default=None, hash=False)
    revision: int = REVISION

    @property
    def identity(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def name(self) -> str:
        """The dataset's Minari id."""
        return f"{slug(self.task)}-{self.regime}-{self.steps}-{digest(self.identity)[:8]}-v0"

    @property
    def folder(self) -> Path:
        return cache_folder() / "datasets" / self.name
