"""Logs from simulators, whose values are the means of many further episodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from offpath_trust.case import ENDING_IN_OUTCOMES, Case, Gain, Rule, case_name, choices_in, draw, generator
from offpath_trust.worlds import CartPole, Locomotion, MountainCar, Pendulum, Treatment, World

# From observations to actions.
Act = Callable[[np.ndarray], np.ndarray]

OUTCOME, LIMIT, EITHER = "outcome", "time limit", "end or time limit"


@dataclass(frozen=True)
class Recipe:
    """The logger follows the world's advice, but acts uniformly at random with the chance `epsilon`.

    Continuous advice also gets Gaussian `noise`, in units of half the actions' range.
    """

    task: str
    world: Callable[[], World]
    dynamics: str
    ending: str
    logger: str
    limit: int
    episodes: int
    epsilon: float = 0.0
    noise: float = 0.0
    propensities: bool = False
    gamma: float = 1.0
    true_episodes: int = 4000


_hopper, _cheetah = partial(Locomotion, "Hopper-v5", 11, 3), partial(Locomotion, "HalfCheetah-v5", 17, 6)
_windy_pole, _windy_pendulum = partial(CartPole, gusts=8.0), partial(Pendulum, gusts=0.5)
_four_doses = partial(Treatment, doses=4)
# fmt: off
RECIPES = (
    Recipe("CartPole", CartPole, "deterministic", EITHER, "poor", 150, 650,
           epsilon=0.9, propensities=True),
    Recipe("CartPole", _windy_pole, "random", EITHER, "good", 150, 180,
           epsilon=0.4, gamma=0.99),
    Recipe("CartPole", CartPole, "deterministic", EITHER, "near optimal", 150, 140,
           epsilon=0.3, propensities=True),
    Recipe("MountainCar", MountainCar, "deterministic", EITHER, "good", 200, 130,
           epsilon=0.25, propensities=True),
    Recipe("Pendulum", Pendulum, "deterministic", LIMIT, "poor", 100, 200,
           epsilon=1.0, gamma=0.99),
    Recipe("Pendulum", _windy_pendulum, "random", LIMIT, "good", 100, 200,
           epsilon=0.3, noise=0.4),
    Recipe("Pendulum", Pendulum, "deterministic", LIMIT, "near optimal", 100, 200,
           noise=0.1),
    Recipe("Hopper", _hopper, "deterministic", EITHER, "good", 150, 150,
           epsilon=0.2, noise=0.3, gamma=0.99, true_episodes=400),
    Recipe("HalfCheetah", _cheetah, "deterministic", LIMIT, "good", 100, 200,
           noise=0.3, true_episodes=1200),
    Recipe("treatment", _four_doses, "random", OUTCOME, "poor", 10, 2500,
           epsilon=0.9, propensities=True, true_episodes=50_000),
    Recipe("treatment", _four_doses, "random", OUTCOME, "good", 10, 2500,
           epsilon=0.3, true_episodes=50_000),
    Recipe("treatment", Treatment, "random", OUTCOME, "good", 10, 2500,
           epsilon=0.1, noise=0.3, true_episodes=50_000),
    Recipe("treatment", _four_doses, "random", OUTCOME, "a fixed rule", 10, 2500,
           true_episodes=50_000),
    Recipe("treatment", Treatment, "random", OUTCOME, "a fixed rule", 10, 2500,
           true_episodes=50_000),
)
# fmt: on
SIMULATED = len(RECIPES)


def simulated_case(number: int, tuning: bool) -> Case:
    """Numbers from `SIMULATED` on go through the recipes again, with other seeds."""
    recipe = RECIPES[number % SIMULATED]
    world, stream = recipe.world(), partial(generator, "simulator", number, tuning)

    def returns(act: Act, horizon: int) -> np.ndarray:
        # Every policy meets the same starts and the same luck, which are not the log's.
        sums, steps = np.zeros(recipe.true_episodes), _play(world, act, recipe.true_episodes, stream("truth"))
        for time, step in enumerate(islice(steps, horizon)):
            sums[step.ids] += recipe.gamma**time * step.rewards
        return sums

    @cache
    def logger_returns(horizon: int) -> np.ndarray:
        return returns(partial(_explore, recipe, world, stream("true actions")), horizon)

    def gain_of(rule: Rule, horizon: int) -> Gain:
        gains = returns(partial(_ask, rule, world), horizon) - logger_returns(horizon)
        return Gain(float(gains.mean()), float(gains.std(ddof=1) / len(gains) ** 0.5))

    return Case(
        name=case_name(recipe.task.lower(), number, tuning),
        traits={
            "source": "simulator",
            "task": recipe.task,
            "actions": "discrete" if world.space.choices else "continuous",
            "dynamics": recipe.dynamics,
            "episodes": recipe.ending,
            "logger": recipe.logger,
            "propensities": "logged" if recipe.propensities else "unknown",
        },
        frame=_log(recipe, world, partial(_explore, recipe, world, stream("actions")), stream("log")),
        reading=_reading(recipe, world),
        gamma=recipe.gamma,
        value_of=lambda rule, horizon: float(returns(partial(_ask, rule, world), horizon).mean()),
        gain_of=gain_of,
        logger_value=lambda horizon: float(logger_returns(horizon).mean()),
        optimum=None,
        worse=None,
    )


class _Step(NamedTuple):
    """A row for each episode that was still running."""

    ids: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    following: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray


def _play(world: World, act: Act, episodes: int, rng: np.random.Generator) -> Iterator[_Step]:
    """Goes on until all have terminated: the time limit is the caller's."""
    ids, observations = np.arange(episodes), world.reset(episodes, rng)
    while len(ids):
        actions = act(observations)
        step = _Step(ids, observations, actions, *world.step(ids, actions))
        yield step
        ids, observations = ids[~step.terminated], step.following[~step.terminated]


def _ask(rule: Rule, world: World, observations: np.ndarray) -> np.ndarray:
    answer, space = rule(world.table(observations)), world.space
    if space.choices:
        return choices_in(answer, space.columns[0], space.choices)
    actions = answer[list(space.columns)].to_numpy(float)
    if np.isnan(actions).any():
        raise ValueError("the rule's actions must be numbers, but some are NaN")
    return actions.clip(space.low, space.high)


def _chances(recipe: Recipe, world: World, observations: np.ndarray) -> np.ndarray:
    choices = world.space.choices
    return (1 - recipe.epsilon) * np.eye(choices)[world.advice(observations)] + recipe.epsilon / choices


def _explore(recipe: Recipe, world: World, rng: np.random.Generator, observations: np.ndarray) -> np.ndarray:
    if world.space.choices:
        return draw(_chances(recipe, world, observations), rng)
    advice, low, high = world.advice(observations), world.space.low, world.space.high
    noisy = rng.normal(advice, recipe.noise * (high - low) / 2).clip(low, high)
    return np.where(
        rng.random((len(advice), 1)) < recipe.epsilon, rng.uniform(low, high, advice.shape), noisy
    )


def _log(recipe: Recipe, world: World, act: Act, rng: np.random.Generator) -> pd.DataFrame:
    steps = list(islice(_play(world, act, recipe.episodes, rng), recipe.limit))
    rows = _Step(*map(np.concatenate, zip(*steps, strict=True)))
    frame = world.table(rows.observations)
    frame.insert(0, "episode", rows.ids)
    frame[list(world.space.columns)] = rows.actions.reshape(len(frame), -1)
    if recipe.propensities:
        frame["propensity"] = _chances(recipe, world, rows.observations)[np.arange(len(frame)), rows.actions]
    frame["reward"] = rows.rewards
    if recipe.ending != OUTCOME:
        frame = frame.join(world.table(rows.following).add_prefix("next_"))
        frame["terminated"] = rows.terminated
        frame["truncated"] = ~rows.terminated & (frame.groupby("episode").cumcount() == recipe.limit - 1)
    return frame.sort_values("episode", kind="stable", ignore_index=True)


def _reading(recipe: Recipe, world: World) -> dict[str, Any]:
    space = world.space
    columns = {"observation": list(world.columns), "action": list(space.columns)}
    if recipe.propensities:
        columns["propensity"] = ["propensity"]
    reading: dict[str, Any] = {"columns": columns}
    if recipe.ending == OUTCOME:
        reading |= ENDING_IN_OUTCOMES
    else:
        columns["next_observation"] = [f"next_{name}" for name in world.columns]
    if space.choices:
        return reading | {"discrete_actions": space.choices}
    return reading | {"action_low": space.low, "action_high": space.high}
