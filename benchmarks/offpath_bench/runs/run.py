"""What a run is. Loads without torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.evaluation.settings import Measurement
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.support.files import digest, slug
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.catalog import NO_TASK, Task, find_task, unsimulated_task

# Settings that came after the first release, with the values that give its behaviour. Ids leave those out.
OLD_BEHAVIOUR = [("embedding_scale", None), ("start", None), ("online_steps", 0), ("reward_unit", 1.0)]
# Likewise, for options whose names a user's algorithm may have had already.
OLD_OPTIONS = {"anchored_pcl": [("scale_free", False), ("offset", False), ("layer_norm", False)]}


@dataclass(frozen=True, kw_only=True)
class Cell:
    """All that determines a run's result but its seed."""

    algorithm: str
    revision: int | str
    task: str
    task_revision: int
    time_limit: int
    regime: str
    dataset: DatasetRecipe | LogsRecipe | None = None
    # The checksum of the expert behind `online_demos`, on a task without a scripted solver.
    demonstrator: str | None = None
    updates: int
    evaluations: int
    evaluation_episodes: int
    value_pairs: int
    value_steps: int
    options: dict[str, Any]
    # The updates and the discount of the final policy's fitted Q evaluation, if it has one.
    fqe: dict[str, Any] | None = None
    # A checksum of the run that it goes on from, and of that run's weights.
    start: str | None = None
    # Those that it takes in its task, beside its dataset.
    online_steps: int = 0
    # It learns from rewards that are divided by this.
    reward_unit: float = 1.0
    # What the builder of the run that it goes on from was given. `start` determines it, so ids leave it out.
    first_return_range: float | None = None

    @cached_property
    def id(self) -> str:
        old = [*OLD_BEHAVIOUR, *OLD_OPTIONS.get(self.algorithm, [])]
        options = {name: value for name, value in self.options.items() if (name, value) not in old}
        own = {name: value for name, value in vars(self).items() if (name, value) not in OLD_BEHAVIOUR}
        del own["first_return_range"]
        return digest({**own, "options": options, "dataset": self.dataset and self.dataset.identity})

    @property
    def measurement(self) -> Measurement:
        return Measurement(self.evaluations, self.evaluation_episodes, self.value_pairs, self.value_steps)


@dataclass(frozen=True)
class Run:
    matrix: str
    cell: Cell
    seed: int
    # The settings that differ from the defaults.
    variant: str
    skip_reason: str | None = None
    seeds_together: int | None = None
    # Its folder is the output folder itself.
    alone: bool = False

    @property
    def id(self) -> str:
        return digest([self.cell.id, self.seed])

    @property
    def training_seed(self) -> int:
        """A run that goes on must not draw the first one's batches again."""
        return stream_seed(self.seed, self.cell.start) if self.cell.start else self.seed

    @property
    def label(self) -> str:
        return f"{self.cell.task} {self.cell.regime} {self.cell.algorithm} seed {self.seed}"

    @property
    def name(self) -> str:
        return f"{slug(self.label)}_{self.id}"

    @property
    def task(self) -> Task:
        """Each online run draws its own tree; an offline one is scored on its dataset's."""
        dataset = self.cell.dataset
        instance = dataset.seed if isinstance(dataset, DatasetRecipe) else self.seed
        task = replace(task_of(self.cell.task, dataset), instance=instance)
        # The first run's action bounds carry over, though the task's may be wider.
        return (
            replace(task, spaces=dataset.spaces)
            if self.cell.start and isinstance(dataset, LogsRecipe)
            else task
        )


def task_of(name: str, dataset: DatasetRecipe | LogsRecipe | None) -> Task:
    if name == NO_TASK and isinstance(dataset, LogsRecipe):
        return with_masks_of(dataset, unsimulated_task(dataset.spaces, dataset.longest_episode))
    return with_masks_of(dataset, find_task(name))


def with_masks_of(dataset: DatasetRecipe | LogsRecipe | None, task: Task) -> Task:
    """The task as a policy that learned from this dataset sees it."""
    if isinstance(dataset, LogsRecipe) and dataset.mask_names:
        return replace(task, mask_size=dataset.spaces.actions.choices or 0)
    return task
