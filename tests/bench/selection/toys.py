"""Logs whose true values are known."""

import numpy as np
import pandas as pd

from offpath_trust.mdp import Mdp, random_transitions

STATES, LIMIT = 6, 5
RULE = np.array([1, 1, 0, 1, 1, 0])


def small_mdp(gamma=1.0, **changes):
    """Random transitions and ends. `RULE` is paid more, and also decides what is reached."""
    generator = np.random.default_rng(0)
    settings = {
        "start": np.array([0.6, 0.4, 0, 0, 0, 0]),
        "transitions": random_transitions(STATES, 2, 2, generator),
        "rewards": np.linspace(0, 2, STATES)[:, None] + np.eye(2)[RULE],
        "reward_noise": 0.3,
        "success": np.zeros(STATES),
        "hazard": np.linspace(0, 0.25, STATES),
        "length": None,
    }
    return Mdp(**settings | changes, gamma=gamma)


LOGGER = np.column_stack([chances := np.array([0.3, 0.5, 0.6, 0.4, 0.3, 0.7]), 1 - chances])


def played(mdp, episodes=4000, seed=0, limit=LIMIT):
    return mdp.play(LOGGER, episodes, limit, np.random.default_rng(seed))


def true_gain(mdp, horizon=LIMIT, rule=RULE):
    return mdp.value(mdp.always(rule), horizon) - mdp.value(LOGGER, horizon)


def by_rule(rows):
    return RULE[rows["state"]]


def wards(episodes=300, seed=0):
    """Two steps with a cost. The high dose helps in intensive care, and harms elsewhere."""
    generator, rows = np.random.default_rng(seed), 2 * episodes
    frame = pd.DataFrame(
        {
            "episode": np.arange(rows) // 2,
            "ward": generator.choice(["icu", "surgery"], rows),
            "age": generator.uniform(20, 90, rows).round(2),
            "dose": generator.choice(["high", "low"], rows),
        }
    )
    return frame.assign(cost=1000 * (frame["dose"] != right_dose(frame)) + generator.normal(500, 100, rows))


def right_dose(rows):
    return np.where(rows["ward"] == "icu", "high", "low")


WARDS = {
    "columns": {"observation": ["ward", "age"], "action": "dose", "reward": "cost"},
    "reward_scale": -1,
    "ends": "terminal",
}
WARD_FLAGS = [
    *("--column", "observation=ward,age", "--column", "action=dose", "--column", "reward=cost"),
    *("--reward-scale", -1, "--ends", "terminal"),
]
