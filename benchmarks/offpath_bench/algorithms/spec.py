"""How an algorithm describes itself, as plain data that loads without torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from offpath_bench.algorithms.options import Options, PathOptions
from offpath_bench.tasks.catalog import Kind, Task

Overrides = dict[str, Any]
# How online data is drawn again. "plain" is by return for episodes and uniformly for single steps.
Replay = Literal["plain", "errors", "recent", "none"]

CONTINUOUS: dict[Kind, Overrides] = {"continuous": {}}
VECTORS: dict[Kind, Overrides] = {"discrete": {}, "continuous": {}}
# The one setting that the PCL authors published for the algorithmic tasks.
LSTM = {"hidden": [128], "learning_rate": 0.01, "batch_size": 400, "gamma": 0.9, "max_grad_norm": 10.0}
TABLE = {"batch_size": 10, "gamma": 1.0, "max_grad_norm": None}
LOGS: Overrides = {"hidden": [256, 256]}
BACKUPS, MAX_TARGET_RATE = 400, 0.05


def target_rate_for_budget(slowest: float) -> Callable[[int], float]:
    """Values back up about updates × target_rate steps, so the rate rises as the budget shrinks."""
    return lambda updates: min(max(BACKUPS / updates, slowest), MAX_TARGET_RATE)


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    summary: str
    options: type[Options]
    # The kinds of task that it can learn, each with its changes to the options' defaults.
    paper: dict[Kind, Overrides]
    # What `offpath train` changes besides. A value may be a function of the number of updates.
    logs: Overrides = field(default_factory=LOGS.copy)
    # Options that, when they are true, change the defaults of others.
    switches: dict[str, Overrides] = field(default_factory=dict)
    # Raise it when the algorithm's maths changes: it is part of every run's id.
    revision: int | str
    # Is added to `revision`, for a change of the maths on some tasks only.
    extra_revision: Callable[[Task], int] | None = None
    # A rough time of one update on rows, BCQ's being 1 at equal `hidden` and `batch_size`.
    update_cost: float
    online: bool = True
    offline: bool = True
    replay: Replay = "plain"
    # Whether it replays whole episodes online, which demonstrations can join.
    takes_demonstrations: bool = False
    # Whether it only imitates the data, and so needs no reward.
    clones: bool = False
    # The options that may differ within a population. None if its update can be neither traced nor batched.
    varying: tuple[str, ...] | None = None
    # On which tasks its builder is given the `return_range`, if not on all.
    uses_return_range: Callable[[Task], bool] | None = None
    # Its colour and marker in figures. The colours are Paul Tol's and Okabe and Ito's, for the colour-blind.
    look: tuple[str, str] | None = None

    @property
    def samples_episodes(self) -> bool:
        """Whether each iteration on a Gymnasium task collects whole episodes."""
        return self.replay != "recent" and issubclass(self.options, PathOptions)

    def has_fixed_shapes(self, task: Task) -> bool:
        """A network with memory reads the lengths of its episodes, and a table's gradient is sparse."""
        return self.varying is not None and not task.from_pcl_paper

    def revision_on(self, task: Task) -> int | str:
        return int(self.revision) + self.extra_revision(task) if self.extra_revision else self.revision

    def paper_preset(self, task: Task) -> dict[str, Any]:
        preset = self.options(**self.paper.get(task.kind, {})).model_dump()
        if "random_steps" in preset and task.name.startswith("HalfCheetah"):
            # As in the BCQ paper.
            preset["random_steps"] = 10_000
        return preset

    def switched_defaults(self, given: Overrides) -> Overrides:
        return {
            key: value for name, own in self.switches.items() if given.get(name) for key, value in own.items()
        }

    def logs_preset(self, updates: int) -> Overrides:
        return {key: value(updates) if callable(value) else value for key, value in self.logs.items()}
