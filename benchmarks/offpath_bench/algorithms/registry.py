"""What each algorithm can do, as plain data that loads without torch."""

import inspect
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, get_args

from offpath_bench.algorithms import options
from offpath_bench.regimes.catalog import Regime
from offpath_bench.support.errors import UserError, unknown
from offpath_bench.support.files import checksum
from offpath_bench.tasks.catalog import Kind, Task

Overrides = dict[str, Any]
# How online data is drawn again. "plain" is by return for episodes and uniformly for single steps.
Replay = Literal["plain", "errors", "recent", "none"]


@dataclass(frozen=True)
class Algorithm:
    summary: str
    # "module:function"; for a built-in one, imported only by the process that trains.
    builder: str
    options: type[options.Options]
    # The kinds of task that it can learn, each with its changes to the options' defaults.
    kinds: dict[Kind, Overrides]
    # Raise it when the algorithm's results change: it is part of every run's id.
    revision: int | str
    # A rough time of one update on rows, BCQ's being 1 at equal `hidden` and `batch_size`.
    update_cost: float
    online: bool = True
    offline: bool = True
    replay: Replay = "plain"
    # Whether it replays whole episodes online, which demonstrations can join.
    takes_demonstrations: bool = False

    @property
    def samples_episodes(self) -> bool:
        """Whether each iteration on a Gymnasium task collects whole episodes."""
        return self.replay != "recent" and issubclass(self.options, options.PathOptions)

    def defaults(self, task: Task) -> dict[str, Any]:
        defaults = self.options(**self.kinds.get(task.kind, {})).model_dump()
        if "random_steps" in defaults and task.name.startswith("HalfCheetah"):
            # As in the BCQ paper.
            defaults["random_steps"] = 10_000
        return defaults

    def why_impossible(self, task: Task, regime: Regime) -> str | None:
        actions = "continuous" if task.kind == "continuous" else "discrete"
        if actions not in self.kinds:
            return (
                f"cannot take {actions} actions, which {task.name if task.has_simulator else 'the data'} has"
            )
        if task.kind not in self.kinds:
            return f"has no {'table' if task.kind == 'tree' else 'memory'}, which {task.name} needs"
        if regime.online and not self.online:
            return "needs a dataset"
        if not regime.online and not self.offline:
            return "needs to collect its own data"
        if regime.demonstrations and not (
            self.takes_demonstrations and (task.from_pcl_paper or self.replay == "plain")
        ):
            return f"keeps no replay of whole episodes on {task.name}, which the demonstrations would join"
        return None


CONTINUOUS: dict[Kind, Overrides] = {"continuous": {}}
VECTORS: dict[Kind, Overrides] = {"discrete": {}, "continuous": {}}
# The one setting that the PCL authors published for the algorithmic tasks.
LSTM = {"hidden": [128], "learning_rate": 0.01, "batch_size": 400, "gamma": 0.9, "max_grad_norm": 10.0}
TABLE = {"batch_size": 10, "gamma": 1.0, "max_grad_norm": None}
PCL_TABLE = {**TABLE, "path_length": 3, "replay_episodes": 10_000, "replay_alpha": 1.0, "learning_rate": 0.01}
DOUBLE_DQN = {
    "double": True,
    "priority_alpha": 0.6,
    "epsilon": 0.05,
    "target_rate": 1.0,
    "target_period": 100,
}

ALGORITHMS = {
    "pcl": Algorithm(
        "Path Consistency Learning",
        "offpath_bench.algorithms.pcl:build",
        options.PCLOptions,
        {
            **VECTORS,
            "algorithmic": {**LSTM, "front_padding": True},
            "tree": {**PCL_TABLE, "temperature": 1.0, "critic_coeff": 0.1},
        },
        revision=1,
        update_cost=1.2,
        takes_demonstrations=True,
    ),
    "unified_pcl": Algorithm(
        "PCL with one Q network for the policy and the value",
        "offpath_bench.algorithms.pcl:build_unified",
        options.UnifiedPCLOptions,
        {
            "discrete": {},
            "algorithmic": {**LSTM, "front_padding": True},
            "tree": {**PCL_TABLE, "temperature": 0.25, "critic_coeff": 0.1},
        },
        revision=1,
        update_cost=1.2,
        takes_demonstrations=True,
    ),
    "trust_pcl": Algorithm(
        "PCL within a trust region around its own recent past",
        "offpath_bench.algorithms.pcl:build_trust",
        options.TrustPCLOptions,
        VECTORS,
        revision=1,
        update_cost=2.5,
        offline=False,
        replay="recent",
    ),
    "anchored_pcl": Algorithm(
        "Our own: PCL held to a fixed batch by a model of its behaviour",
        "offpath_bench.algorithms.anchored_pcl:build",
        options.AnchoredPCLOptions,
        VECTORS,
        revision=1,
        update_cost=1.8,
        online=False,
    ),
    "a2c": Algorithm(
        "Advantage actor-critic: the PCL paper's A3C, run synchronously",
        "offpath_bench.algorithms.a2c:build",
        options.PathOptions,
        {
            **VECTORS,
            "algorithmic": {**LSTM, "temperature": 0.01},
            "tree": {**TABLE, "path_length": 3, "learning_rate": 0.5, "temperature": 1.0},
        },
        revision=1,
        update_cost=1.2,
        offline=False,
        replay="none",
    ),
    "dqn": Algorithm(
        "Deep Q-learning: double and prioritized, or on ten bins of each continuous dimension",
        "offpath_bench.algorithms.dqn:build",
        options.DQNOptions,
        {
            "discrete": {**DOUBLE_DQN, "hidden": [64, 64]},
            "continuous": {},
            "algorithmic": {**DOUBLE_DQN, **LSTM, "learning_rate": 0.005},
            "tree": {
                **DOUBLE_DQN,
                **TABLE,
                "replay_episodes": 10_000,
                "learning_rate": 1.0,
                "priority_alpha": 0.5,
                "priority_beta": 0.2,
            },
        },
        revision=1,
        update_cost=0.5,
        replay="errors",
        takes_demonstrations=True,
    ),
    "bcq": Algorithm(
        "Batch-Constrained Q-learning",
        "offpath_bench.algorithms.bcq:build",
        options.BCQOptions,
        CONTINUOUS,
        revision=1,
        update_cost=1.0,
    ),
    "discrete_bcq": Algorithm(
        "BCQ for discrete actions",
        "offpath_bench.algorithms.bcq:build_discrete",
        options.DiscreteBCQOptions,
        {"discrete": {}},
        revision=1,
        update_cost=0.4,
    ),
    "ddpg": Algorithm(
        "Deep Deterministic Policy Gradient, with the BCQ paper's settings",
        "offpath_bench.algorithms.ddpg:build",
        options.DDPGOptions,
        CONTINUOUS,
        revision=1,
        update_cost=0.45,
    ),
    "bc": Algorithm(
        "Behaviour cloning",
        "offpath_bench.algorithms.bc:build",
        options.Options,
        VECTORS,
        revision=1,
        update_cost=0.15,
        online=False,
    ),
    "vae_bc": Algorithm(
        "Behaviour cloning with BCQ's VAE",
        "offpath_bench.algorithms.bc:build_vae",
        options.VAEOptions,
        CONTINUOUS,
        revision=1,
        update_cost=0.25,
        online=False,
    ),
    "td3_bc": Algorithm(
        "TD3 with a cloning term",
        "offpath_bench.algorithms.td3_bc:build",
        options.TD3BCOptions,
        CONTINUOUS,
        revision=1,
        update_cost=0.9,
        online=False,
    ),
    "iql": Algorithm(
        "Implicit Q-learning",
        "offpath_bench.algorithms.iql:build",
        options.IQLOptions,
        CONTINUOUS,
        revision=1,
        update_cost=1.0,
        online=False,
    ),
}


@cache
def find_algorithm(name: str) -> Algorithm:
    """A built-in algorithm, or a user's `package.module:builder`, which is imported."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if ":" not in name:
        raise UserError(unknown("algorithm", name, ALGORITHMS))
    try:
        builder = resolve_name(name)
        source = Path(inspect.getfile(resolve_name(name.partition(":")[0])))
    except Exception as error:
        raise UserError(f"cannot load the builder {name!r}: {type(error).__name__}: {error}") from error
    if not callable(builder):
        raise UserError(f"{name!r} is a {type(builder).__name__}, not a function from a Context to an Agent")
    return Algorithm(
        "a user's algorithm",
        name,
        options.UserOptions,
        {kind: {} for kind in get_args(Kind)},
        # So that an edit to the module is never answered with old results.
        revision=checksum(source)[:12],
        update_cost=1.0,
        takes_demonstrations=True,
    )
