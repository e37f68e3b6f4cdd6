"""The policies that are tried on a log: algorithms, each at several distances from the data."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from offpath_bench.algorithms.registry import find_algorithm
from offpath_bench.algorithms.spec import MAX_TARGET_RATE
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.evaluation.horizon import Horizon
from offpath_bench.evaluation.resampling import whole_counts
from offpath_bench.matrix.single_run import plan_run
from offpath_bench.runs.run import Run


@dataclass(frozen=True)
class Family:
    algorithm: str
    # The option that says how close the policy stays to the data, and its values from the closest.
    option: str | None = None
    values: tuple[float | None, ...] = (None,)
    # Changes that make an update cheaper.
    others: tuple[tuple[str, Any], ...] = ()


CLONING = Family("bc")
DISCRETE = (
    CLONING,
    Family("discrete_bcq", "threshold", (0.6, 0.3, 0.05)),
    Family("discrete_cql", "conservative_weight", (1.0, 0.3, 0.05)),
    Family("discrete_iql", "inverse_temperature", (3.0, 10.0)),
)
CONTINUOUS = (
    CLONING,
    Family("bcq", "max_perturbation", (0.05, 0.3), (("batch_size", 64),)),
    Family("td3_bc", "alpha", (2.5, 25.0)),
    Family("iql", "inverse_temperature", (3.0, 10.0)),
    Family("rebrac", "actor_bc_coeff", (0.1, 0.01)),
    Family("cql", "conservative_weight", (5.0, 0.5), (("batch_size", 64),)),
)

BATCH_SIZE = 128
LEARNING_RATE = 2e-3
MAX_GAMMA = 0.99
# Smaller logs get smaller networks.
LARGE_LOG = 30_000
MIN_UPDATES, MAX_UPDATES = 500, 10_000
# For each step of the horizon, and for each row of the logs.
UPDATES_A_STEP, UPDATES_A_ROW = 20, 0.1
# An actor has to follow its critic.
CONTINUOUS_FACTOR = 2
# The targets follow fast enough for values to back up over this many horizons.
HORIZONS = 3
# In the candidates' unit of reward, which a short training can reach.
MAX_RETURN = 30


@dataclass(frozen=True)
class Candidate:
    run: Run
    # Such as "threshold=0.3".
    setting: str

    @property
    def name(self) -> str:
        return f"{self.run.cell.algorithm} {self.setting}".strip()


def plan_candidates(
    recipe: LogsRecipe, horizon: Horizon, updates: int | None, seed: int
) -> list[list[Candidate]]:
    """One population for each algorithm. `recipe` and `horizon` are those of the training episodes."""
    evidence = horizon.evidence
    # A critic looks past a cut, so its discount has to stand for the horizon.
    gamma = min(horizon.gamma, MAX_GAMMA, 1 - 1 / horizon.reach if evidence.is_cut.any() else 1)
    depth = min(1 / (1 - gamma), horizon.reach)
    needed = max(MIN_UPDATES, UPDATES_A_STEP * depth, UPDATES_A_ROW * len(evidence))
    needed *= 1 if evidence.space.choices else CONTINUOUS_FACTOR
    updates = updates or int(round(min(needed, MAX_UPDATES), -2))
    width = 128 if len(evidence) >= LARGE_LOG else 64
    shared = {"hidden": [width, width], "batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE}
    valued = {"gamma": gamma, "target_rate": min(max(HORIZONS * depth / updates, 0.02), 2 * MAX_TARGET_RATE)}
    unit = _reward_unit(Horizon(evidence, gamma, horizon.steps))

    def candidate(family: Family, value: float | None) -> Candidate:
        own = {family.option: value} if family.option else {}
        options = (
            shared | ({} if find_algorithm(family.algorithm).clones else valued) | dict(family.others) | own
        )
        run, setting = (
            plan_run(recipe, family.algorithm, options, updates, seed),
            "".join(f"{name}={value:g}" for name in own),
        )
        return Candidate(
            replace(run, cell=replace(run.cell, reward_unit=unit), variant=setting, alone=False), setting
        )

    families = DISCRETE if evidence.space.choices else CONTINUOUS
    return [[candidate(family, value) for value in family.values] for family in families]


def _reward_unit(horizon: Horizon) -> float:
    """In this unit, one step's advantage is about 1 or less, so that the options mean the same on any log."""
    evidence, rows = horizon.evidence, horizon.rows
    returns = evidence.episodes[rows].bincount(
        evidence.rewards[rows] * horizon.gamma ** horizon.ages.double()
    )
    steps = horizon.mean_sum(torch.ones(len(rows)), whole_counts(evidence))[0]
    unit = max(returns.std(correction=0) / steps.sqrt(), returns.abs().mean() / MAX_RETURN).item()
    return float(f"{unit:.2g}") or 1.0
