"""Logs from small random decision processes, whose values are exact."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from offpath_trust.case import ENDING_IN_OUTCOMES, Case, Gain, Rule, case_name, choices_in, generator
from offpath_trust.mdp import Mdp, random_start, random_transitions

CELLS = list(product(("poor", "good", "near optimal"), (False, True), (False, True), (False, True)))
SIZES = (2000, 6000, 15000)
TIME_LIMIT = 40
# So far beyond the random lengths, whose means are about 4 to 10, that no episode is cut.
NO_LIMIT = 1000
EPSILON = 0.1
# How far `worse` lies below the logger, as shares of the way from a uniform policy to the optimum.
SLIGHTLY = (0.02, 0.10)
RESTARTS, CHANGES = 10, 60


@dataclass(frozen=True)
class Design:
    logger: str
    deterministic: bool
    outcome: bool
    propensities: bool
    steps: int
    actions: int
    # A fixed length for episodes with an outcome, and a discount for the others.
    variant: bool

    @classmethod
    def of(cls, number: int) -> "Design":
        """Any 24 numbers in a row cover the cells, and 216 give each cell every size and count of actions."""
        lap, cell = divmod(number, len(CELLS))
        logger, deterministic, outcome, propensities = CELLS[cell]
        steps, actions = SIZES[(lap + cell) % 3], 2 + (lap // 3 + cell + cell // 3) % 3
        variant = bool((lap + deterministic + propensities) % 2)
        return cls(logger, deterministic, outcome, propensities, steps, actions, variant)

    def traits(self) -> dict[str, str]:
        return {
            "source": "tabular",
            "actions": "discrete",
            "dynamics": "deterministic" if self.deterministic else "random",
            "episodes": "outcome" if self.outcome else "time limit",
            "length": "random" if self.outcome and not self.variant else "fixed",
            "logger": self.logger,
            "propensities": "logged" if self.propensities else "unknown",
            "size": str(self.steps),
        }


def tabular_case(number: int, tuning: bool) -> Case:
    design = Design.of(number)
    mdp = tabular_mdp(number, tuning)
    logger = _logger(design.logger, mdp, generator("tabular", number, tuning, "logger"))
    limit = NO_LIMIT if design.outcome else TIME_LIMIT
    # The count is fixed beforehand, since stopping at a number of steps would favour some lengths.
    episodes = round(design.steps / mdp.mean_length(logger, limit))
    played = mdp.play(logger, episodes, limit, generator("tabular", number, tuning, "log"))
    seen, longest = np.unique(played["state"]), int(played["episode"].value_counts().max())
    labels = np.array([f"s{state:02}" for state in range(len(logger))])

    def value_of(rule: Rule, horizon: int) -> float:
        chosen = choices_in(rule(pd.DataFrame({"state": labels[seen]})), "action", design.actions)
        return mdp.value(_overruled(mdp, logger, seen, chosen), horizon)

    worse = _slightly_worse(mdp, logger, seen, longest, generator("tabular", number, tuning, "worse"))
    frame = played.assign(state=labels[played["state"]], next_state=labels[played["next_state"]])
    unlogged = [] if design.propensities else ["propensity"]
    reading: dict[str, Any] = {"discrete_actions": design.actions}
    if design.outcome:
        unlogged += ["next_state", "terminated", "truncated"]
        reading |= ENDING_IN_OUTCOMES
    if design.propensities:
        reading["columns"] = {"propensity": "propensity"}
    return Case(
        name=case_name("tabular", number, tuning),
        traits=design.traits(),
        frame=frame.drop(columns=unlogged),
        reading=reading,
        gamma=mdp.gamma,
        value_of=value_of,
        gain_of=lambda rule, horizon: Gain(value_of(rule, horizon) - mdp.value(logger, horizon), 0.0),
        logger_value=lambda horizon: mdp.value(logger, horizon),
        optimum=mdp.optimum,
        worse=None if worse is None else _looking_up(dict(zip(labels[seen], worse, strict=True))),
    )


def tabular_mdp(number: int, tuning: bool) -> Mdp:
    design, rng = Design.of(number), generator("tabular", number, tuning, "process")
    states, successors = int(rng.integers(8, 25)), 1 if design.deterministic else int(rng.integers(2, 5))
    start = random_start(states, rng)
    transitions = random_transitions(states, design.actions, successors, rng)
    # Evenly spread, so that no draw has states that are all alike and actions that do not matter.
    quality, never = rng.permutation(np.linspace(0.05, 0.95, states)), np.zeros(states)
    if not design.outcome:
        return Mdp(
            start=start,
            transitions=transitions,
            # Mostly the state's, so that the best action is seldom simply the best paid.
            rewards=quality[:, None] + rng.normal(0, 0.1, (states, design.actions)),
            reward_noise=0.0 if design.deterministic else 0.5,
            success=never,
            hazard=never,
            length=None,
            gamma=0.99 if design.variant else 1.0,
        )
    length, dearest = int(rng.integers(4, 11)), rng.choice([0.0, 0.02])
    return Mdp(
        start=start,
        transitions=transitions,
        rewards=rng.uniform(-dearest, 0, (states, design.actions)),
        reward_noise=0.0,
        success=quality,
        hazard=never if design.variant else rng.uniform(0.6, 1.4, states) / length,
        length=length if design.variant else None,
        gamma=1.0,
    )


def _logger(kind: str, mdp: Mdp, rng: np.random.Generator) -> np.ndarray:
    noise = rng.normal(size=mdp.rewards.shape)
    if kind == "poor":
        return softmax(rng.choice([0.2, 1.0]) * noise, axis=1)
    # A logger does not see the step's number, so it goes by the mean over the steps.
    values = mdp.action_values(None, TIME_LIMIT).mean(0)
    if kind == "good":
        advantages = values - values.mean(1, keepdims=True)
        liked = softmax(1.5 * (advantages / advantages.std() + 0.5 * noise), axis=1)
    else:
        liked = mdp.always(_improved(mdp, values.argmax(1)))
    return (1 - EPSILON) * liked + EPSILON * mdp.uniform


def _improved(mdp: Mdp, actions: np.ndarray) -> np.ndarray:
    """Climbs by one state at a time. Where the length is hidden, the greedy rule may be far from the best."""
    best, climbing = mdp.value(mdp.always(actions), TIME_LIMIT), mdp.length is not None
    while climbing:
        climbing = False
        for state, action in np.ndindex(mdp.rewards.shape):
            changed = actions.copy()
            changed[state] = action
            if (value := mdp.value(mdp.always(changed), TIME_LIMIT)) > best + 1e-9:
                actions, best, climbing = changed, value, True
    return actions


def _overruled(mdp: Mdp, logger: np.ndarray, seen: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The logger goes on acting in states that the log lacks, which a trained policy would refuse."""
    policy = logger.copy()
    policy[seen] = mdp.always(chosen)
    return policy


def _slightly_worse(
    mdp: Mdp, logger: np.ndarray, seen: np.ndarray, horizon: int, rng: np.random.Generator
) -> np.ndarray | None:
    """An action for each state that was seen, by random changes to the logger's likeliest."""
    logged, gap = mdp.value(logger, horizon), mdp.optimum(horizon) - mdp.value(mdp.uniform, horizon)
    least, most = SLIGHTLY
    for _ in range(RESTARTS):
        kept, nearest = logger[seen].argmax(1), np.inf
        tried = kept
        for _ in range(CHANGES):
            loss = (logged - mdp.value(_overruled(mdp, logger, seen, tried), horizon)) / gap
            miss = max(least - loss, loss - most)
            if miss <= 0:
                return tried
            if miss < nearest:
                kept, nearest = tried, miss
            tried, state, count = kept.copy(), rng.integers(len(seen)), logger.shape[1]
            tried[state] = (tried[state] + rng.integers(1, count)) % count
    return None


def _looking_up(actions: dict[str, int]) -> Rule:
    return lambda rows: pd.DataFrame({"action": [actions[state] for state in rows["state"]]}, rows.index)
