"""Simulators that step thousands of episodes at once, each with a controller for loggers to build on.

The classic tasks follow Gymnasium's equations, in NumPy: its envs take one episode a call, which is too slow
for a precise truth, and have no random dynamics.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, ndtr
from tensordict import TensorDict

from offpath_bench.regimes.experts.catalog import BUNDLED, ExpertFiles
from offpath_bench.regimes.experts.network import load_expert
from offpath_bench.tasks.catalog import find_task
from offpath_bench.tasks.simulators import make_simulators

# The next observations or states, the rewards, and which episodes have terminated.
Stepped = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Space:
    """Actions: one column of `choices`, or else columns of numbers within the bounds."""

    columns: tuple[str, ...]
    choices: int = 0
    low: float = -1.0
    high: float = 1.0


class World(ABC):
    columns: tuple[str, ...]
    space: Space

    @abstractmethod
    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Start `count` episodes, and return their observations."""

    @abstractmethod
    def step(self, ids: np.ndarray, actions: np.ndarray) -> Stepped:
        """Step the episodes with these ascending indices."""

    @abstractmethod
    def advice(self, observations: np.ndarray) -> np.ndarray:
        """A good controller's actions."""

    def table(self, observations: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(observations, columns=list(self.columns))


class ArrayWorld(World):
    """One whose state is a row of numbers. A step may use `shocks` standard normal numbers."""

    shocks = 1

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self.rng, self.states = rng, self.start(count, rng)
        return self.observe(self.states.copy())

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Stepped:
        # Drawn for ended episodes too, so that an episode has the same luck under every policy.
        luck = self.rng.standard_normal((self.shocks, len(self.states)))[:, ids]
        self.states[ids], rewards, terminated = self.move(self.states[ids], actions, luck)
        return self.observe(self.states[ids]), rewards, terminated

    def observe(self, states: np.ndarray) -> np.ndarray:
        return states

    @abstractmethod
    def start(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def move(self, states: np.ndarray, actions: np.ndarray, luck: np.ndarray) -> Stepped: ...


@dataclass
class CartPole(ArrayWorld):
    """`gusts` is the standard deviation of a force on the cart, whose own is 10."""

    gusts: float = 0.0
    columns = ("position", "speed", "angle", "spin")
    space = Space(("push",), choices=2)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-0.05, 0.05, (count, 4))

    def move(self, states: np.ndarray, actions: np.ndarray, luck: np.ndarray) -> Stepped:
        _, speed, angle, spin = states.T
        mass, pole, half_length, sin, cos = 1.1, 0.1, 0.5, np.sin(angle), np.cos(angle)
        pull = (20 * actions - 10 + self.gusts * luck[0] + pole * half_length * spin**2 * sin) / mass
        turning = (9.8 * sin - cos * pull) / (half_length * (4 / 3 - pole * cos**2 / mass))
        speeding = pull - pole * half_length * turning * cos / mass
        moved = states + 0.02 * np.column_stack([speed, speeding, spin, turning])
        fallen = (abs(moved[:, 0]) > 2.4) | (abs(moved[:, 2]) > np.radians(12))
        return moved, np.ones(len(states)), fallen

    def advice(self, observations: np.ndarray) -> np.ndarray:
        return (observations @ [0.1, 0.3, 5.0, 1.0] > 0).astype(int)


class MountainCar(ArrayWorld):
    columns = ("position", "speed")
    space = Space(("push",), choices=3)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([rng.uniform(-0.6, -0.4, count), np.zeros(count)])

    def move(self, states: np.ndarray, actions: np.ndarray, luck: np.ndarray) -> Stepped:
        position, speed = states.T
        speed = (speed + 0.001 * (actions - 1) - 0.0025 * np.cos(3 * position)).clip(-0.07, 0.07)
        position = (position + speed).clip(-1.2, 0.6)
        speed[(position == -1.2) & (speed < 0)] = 0
        return np.column_stack([position, speed]), -np.ones(len(states)), (position >= 0.5) & (speed >= 0)

    def advice(self, observations: np.ndarray) -> np.ndarray:
        return 2 * (observations[:, 1] > 0)


@dataclass
class Pendulum(ArrayWorld):
    """`gusts` is the standard deviation of a further torque."""

    gusts: float = 0.0
    columns = ("cos", "sin", "spin")
    space = Space(("torque",), low=-2.0, high=2.0)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform([-np.pi, -1], [np.pi, 1], (count, 2))

    def observe(self, states: np.ndarray) -> np.ndarray:
        return np.column_stack([np.cos(states[:, 0]), np.sin(states[:, 0]), states[:, 1]])

    def move(self, states: np.ndarray, actions: np.ndarray, luck: np.ndarray) -> Stepped:
        (angle, spin), torque = states.T, actions[:, 0]
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = (spin + 0.05 * (15 * np.sin(angle) + 3 * (torque + self.gusts * luck[0]))).clip(-8, 8)
        return np.column_stack([angle + 0.05 * spin, spin]), -cost, np.zeros(len(states), bool)

    def advice(self, observations: np.ndarray) -> np.ndarray:
        """Pumps in the energy that the top takes, and balances there."""
        cos, sin, spin = observations.T
        # Less the swing that the integrator's error adds to the energy.
        lacking = 15 * (1 - cos) - spin**2 / 2 - 0.375 * spin * sin
        torque = np.where(cos > 0.9, -10 * sin - 2 * spin, lacking * np.sign(spin))
        return torque.clip(-2, 2)[:, None]


class Treatment(ArrayWorld):
    """A made-up illness. Doses lower its severity, by how much depends on the strain, and build up toxicity,
    more so in the old. A stay ends after 6 to 10 days, and pays 1 for survival. The markers mean nothing.
    """

    columns = ("day", "severity", "toxicity", "age", "strain", "marker_a", "marker_b")
    shocks = 6
    STRAINS = np.array(["mild", "common", "resistant"])
    RESPONSES = np.array([0.9, 0.55, 0.15])

    def __init__(self, doses: int = 0) -> None:
        """With `doses`, that many even steps from none to the full dose; else any share of it."""
        self.space = Space(("dose",), choices=doses, low=0.0)

    def table(self, observations: np.ndarray) -> pd.DataFrame:
        table = super().table(observations)
        return table.assign(strain=self.STRAINS[table["strain"].to_numpy(int)])

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        severity, age, none = rng.uniform(0.5, 2.5, count), rng.uniform(30, 90, count), np.zeros(count)
        strain, markers = rng.choice(3, count, p=[0.35, 0.4, 0.25]), rng.standard_normal((count, 2))
        return np.column_stack([none, severity, none, age, strain, markers])

    def move(self, states: np.ndarray, actions: np.ndarray, luck: np.ndarray) -> Stepped:
        day, severity, toxicity, age, strain = states.T[:5]
        dose = actions / (self.space.choices - 1) if self.space.choices else actions[:, 0]
        severity = (severity + 0.1 - self.RESPONSES[strain.astype(int)] * dose + 0.15 * luck[0]).clip(0)
        toxicity = (0.8 * toxicity + age / 100 * dose**2 + 0.05 * luck[1]).clip(0)
        markers = 0.8 * states[:, 5:] + 0.6 * luck[2:4].T
        ended = (day >= 9) | ((day >= 5) & (ndtr(luck[4]) < 0.25))
        survived = ndtr(luck[5]) < expit(3 - 1.5 * severity - 1.5 * toxicity)
        moved = np.column_stack([day + 1, severity, toxicity, age, strain, markers])
        return moved, (ended & survived) - 0.01 * dose, ended

    def advice(self, observations: np.ndarray) -> np.ndarray:
        """By severity and toxicity alone, so a policy that heeds the strain can do better."""
        dose = (0.15 + 0.45 * observations[:, 1] - 0.3 * observations[:, 2]).clip(0, 1)
        return np.rint(dose * (self.space.choices - 1)).astype(int) if self.space.choices else dose[:, None]


class Locomotion(World):
    """A MuJoCo task, advised by its bundled expert."""

    def __init__(self, name: str, observations: int, actions: int) -> None:
        self.task = find_task(name)
        self.expert = load_expert(self.task, ExpertFiles(BUNDLED, name))
        self.columns = tuple(f"sensor_{i}" for i in range(observations))
        self.space = Space(tuple(f"motor_{i}" for i in range(actions)))

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self.simulators = make_simulators(self.task, count)
        return self.simulators.reset(rng.integers(2**62, size=count).tolist())

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Stepped:
        return self.simulators.step(ids, actions)[:3]

    @torch.no_grad()
    def advice(self, observations: np.ndarray) -> np.ndarray:
        seen = TensorDict(observation=torch.from_numpy(observations), batch_size=len(observations))
        return self.expert(seen)["action"].numpy()
