"""What each algorithm can do, as plain data that loads without torch."""

from dataclasses import dataclass
from typing import Any, Literal

from offpath_bench.algorithms import options
from offpath_bench.tasks import Task


@dataclass(frozen=True)
class Algorithm:
    summary: str
    # "module:function"; imported only by the process that trains.
    builder: str
    options: type[options.Options]
    actions: tuple[Literal["discrete", "continuous"], ...]
    # Raise it when the algorithm's results change: it is part of every run's id.
    revision: int
    # A rough time of one update, BCQ's being 1, to order the runs and estimate the time left.
    update_cost: float
    online: bool = True
    # Defaults for the algorithmic tasks; None if the algorithm has no memory, which they need.
    algorithmic_defaults: dict[str, Any] | None = None

    def defaults(self, task: Task) -> dict[str, Any]:
        overrides = self.algorithmic_defaults if task.algorithmic else None
        return self.options(**overrides or {}).model_dump()

    def why_impossible(self, task: Task, online: bool) -> str | None:
        if task.actions not in self.actions:
            return f"needs {self.actions[0]} actions, and {task.name} has {task.actions} ones"
        if task.algorithmic and self.algorithmic_defaults is None:
            return f"has no memory, which {task.name} needs"
        if online and not self.online:
            return "needs a dataset to imitate"
        return None


ALGORITHMS = {
    "pcl": Algorithm(
        "Path Consistency Learning",
        "offpath_bench.algorithms.pcl:build",
        options.PCLOptions,
        ("discrete", "continuous"),
        revision=1,
        update_cost=12.0,
        algorithmic_defaults=options.ALGORITHMIC_PCL,
    ),
    "unified_pcl": Algorithm(
        "PCL with one Q network for the policy and the value",
        "offpath_bench.algorithms.pcl:build_unified",
        options.UnifiedPCLOptions,
        ("discrete",),
        revision=1,
        update_cost=12.0,
        algorithmic_defaults=options.ALGORITHMIC_PCL,
    ),
    "bcq": Algorithm(
        "Batch-Constrained Q-learning",
        "offpath_bench.algorithms.bcq:build",
        options.BCQOptions,
        ("continuous",),
        revision=1,
        update_cost=1.0,
    ),
    "ddpg": Algorithm(
        "Deep Deterministic Policy Gradient, with the BCQ paper's settings",
        "offpath_bench.algorithms.ddpg:build",
        options.DDPGOptions,
        ("continuous",),
        revision=1,
        update_cost=0.45,
    ),
    "bc": Algorithm(
        "Behaviour cloning",
        "offpath_bench.algorithms.bc:build",
        options.Options,
        ("discrete", "continuous"),
        revision=1,
        update_cost=0.15,
        online=False,
    ),
}
