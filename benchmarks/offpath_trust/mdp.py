"""Small random decision processes: their exact values, and episodes from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from offpath_trust.case import draw


@dataclass(frozen=True, kw_only=True)
class Mdp:
    """A policy is an array of probabilities, [states, actions].

    A step pays `rewards`, and one that ends the episode pays 1 more, with the `success` of the state that it
    reaches. It ends the episode with the `hazard` of that state, or surely if it is step number `length`.
    """

    start: np.ndarray
    transitions: np.ndarray  # [states, actions, states]
    rewards: np.ndarray  # [states, actions]
    reward_noise: float
    success: np.ndarray
    hazard: np.ndarray
    length: int | None
    gamma: float

    @cached_property
    def uniform(self) -> np.ndarray:
        return np.full_like(self.rewards, 1 / self.rewards.shape[1])

    def always(self, actions: np.ndarray) -> np.ndarray:
        return np.eye(self.rewards.shape[1])[actions]

    def value(self, policy: np.ndarray, horizon: int) -> float:
        return float(self.start @ (policy * self.action_values(policy, horizon)[0]).sum(1))

    def optimum(self, horizon: int) -> float:
        return float(self.start @ self.action_values(None, horizon)[0].max(1))

    def action_values(self, policy: np.ndarray | None, horizon: int) -> np.ndarray:
        """[steps, states, actions], by backward induction. With no policy, the optimal ones."""
        steps = min(horizon, self.length or horizon)
        tables, later = np.empty((steps, *self.rewards.shape)), np.zeros_like(self.start)
        for step in reversed(range(steps)):
            ends = self._ending(step)
            on_arrival = ends * self.success + (1 - ends) * self.gamma * later
            tables[step] = self.rewards + self.transitions @ on_arrival
            later = tables[step].max(1) if policy is None else (policy * tables[step]).sum(1)
        return tables

    def mean_length(self, policy: np.ndarray, horizon: int) -> float:
        moves, running, total = np.einsum("sa,san->sn", policy, self.transitions), self.start, 0.0
        for step in range(horizon):
            total += running.sum()
            running = running @ moves * (1 - self._ending(step))
        return total

    def play(self, policy: np.ndarray, episodes: int, limit: int, rng: np.random.Generator) -> pd.DataFrame:
        """One row a step, with the states as numbers."""
        ids, states = np.arange(episodes), rng.choice(len(self.start), episodes, p=self.start)
        steps = []
        for step in range(limit):
            actions = draw(policy[states], rng)
            reached = draw(self.transitions[states, actions], rng)
            ended = rng.random(len(ids)) < self._ending(step)[reached]
            won = ended & (rng.random(len(ids)) < self.success[reached])
            noise = rng.normal(0, self.reward_noise, len(ids))
            steps.append(
                {
                    "episode": ids,
                    "state": states,
                    "action": actions,
                    "propensity": policy[states, actions],
                    "reward": self.rewards[states, actions] + noise + won,
                    "next_state": reached,
                    "terminated": ended,
                    "truncated": ~ended & (step == limit - 1),
                }
            )
            ids, states = ids[~ended], reached[~ended]
            if not len(ids):
                break
        frame = pd.DataFrame({name: np.concatenate([step[name] for step in steps]) for name in steps[0]})
        return frame.sort_values("episode", kind="stable", ignore_index=True)

    def _ending(self, step: int) -> np.ndarray:
        return np.ones_like(self.hazard) if step + 1 == self.length else self.hazard


def random_start(states: int, rng: np.random.Generator) -> np.ndarray:
    start = np.zeros(states)
    start[rng.choice(states, states // 2, replace=False)] = rng.dirichlet(np.full(states // 2, 3.0))
    return start


def random_transitions(states: int, actions: int, successors: int, rng: np.random.Generator) -> np.ndarray:
    """A Garnet, in which a ring through all the states keeps any part from being a trap."""
    transitions, ring = np.zeros((states, actions, states)), rng.permutation(states)
    for state, neighbour in zip(ring, np.roll(ring, 1), strict=True):
        # Each action has a successor of its own, or deterministic actions could be the same.
        others = rng.choice(np.delete(np.arange(states), neighbour), actions - 1, replace=False)
        for action, first in enumerate(rng.permutation([neighbour, *others])):
            rest = rng.choice(np.delete(np.arange(states), first), successors - 1, replace=False)
            transitions[state, action, [first, *rest]] = rng.dirichlet(np.ones(successors))
    return transitions
