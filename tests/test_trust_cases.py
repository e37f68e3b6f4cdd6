"""The truths that the study of the estimates rests on."""

from collections import Counter
from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from offpath_bench import load_logs
from offpath_trust import simulated
from offpath_trust.simulated import RECIPES, SIMULATED, simulated_case
from offpath_trust.tabular import Design, tabular_case, tabular_mdp
from offpath_trust.worlds import CartPole, MountainCar, Pendulum

# Both dynamics with each kind of episode: random and fixed lengths, with and without a discount.
# Their logs have every state, so a rule acts everywhere.
TABULAR = range(32, 40)
LACKING_A_STATE = 12
tabular = cache(lambda number: tabular_case(number, False))
each_tabular = pytest.mark.parametrize("number", TABULAR)
each_simulator = pytest.mark.parametrize("number", range(SIMULATED))


@cache
def small(number):
    """A simulator's case with fewer episodes, since MuJoCo's take seconds."""
    recipe = RECIPES[number]
    episodes = 8 if recipe.task in ("Hopper", "HalfCheetah") else recipe.episodes // 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            simulated, "RECIPES", [replace(recipe, episodes=episodes, true_episodes=episodes)] * SIMULATED
        )
        return simulated_case(number, False)


def longest(case):
    return case.frame["episode"].value_counts().max()


def logged_returns(case):
    episode = case.frame["episode"]
    return (case.frame["reward"] * case.gamma ** episode.groupby(episode).cumcount()).groupby(episode).sum()


def always(column, action):
    return lambda rows: pd.DataFrame({column: action, "other": "ignored"}, rows.index)


def test_any_24_numbers_in_a_row_cover_the_main_factors():
    designs = map(Design.of, range(17, 17 + 24))
    assert len({(d.logger, d.deterministic, d.outcome, d.propensities) for d in designs}) == 24


def test_216_numbers_cover_the_sizes_and_actions_too():
    assert len({replace(Design.of(number), variant=False) for number in range(216)}) == 216


def test_the_kinds_of_episode_are_equally_common():
    assert set(Counter((d.outcome, d.variant) for d in map(Design.of, range(216))).values()) == {54}


@pytest.mark.parametrize("make", [tabular_case, simulated_case])
def test_a_case_is_the_same_each_time(make):
    assert make(0, False).frame.equals(make(0, False).frame)


@pytest.mark.parametrize("make", [tabular_case, simulated_case])
def test_tuning_has_other_logs(make):
    assert not make(0, True).frame.equals(make(0, False).frame)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "number"), [*((tabular, n) for n in TABULAR), *((small, n) for n in range(SIMULATED))]
)
def test_every_row_loads_without_a_warning(make, number):
    case = make(number)
    assert len(load_logs(case.frame, **case.reading).buffer) == len(case.frame)


@each_tabular
def test_the_loggers_exact_value_is_its_logs_mean_return(number):
    case = tabular(number)
    returns = logged_returns(case)
    assert case.logger_value(longest(case)) == pytest.approx(returns.mean(), abs=4 * returns.sem())


@each_simulator
def test_the_loggers_simulated_value_is_its_logs_mean_return(number):
    case = small(number)
    returns = logged_returns(case)
    # Both are means of equally many episodes.
    tolerance = 4 * 2**0.5 * returns.sem()
    assert case.logger_value(RECIPES[number].limit) == pytest.approx(returns.mean(), abs=tolerance)


@each_tabular
def test_a_rules_exact_value_agrees_with_playing_it_step_by_step(number):
    case, mdp, rng, horizon = tabular(number), tabular_mdp(number, False), np.random.default_rng(0), 12
    starts, moves = mdp.start.cumsum(), mdp.transitions.cumsum(2)

    def episode():
        state, total = starts.searchsorted(rng.random()), 0.0
        for step in range(horizon):
            total += case.gamma**step * mdp.rewards[state, state % 2]
            state = moves[state, state % 2].searchsorted(rng.random())
            if step + 1 == mdp.length or rng.random() < mdp.hazard[state]:
                return total + mdp.success[state]
        return total

    def by_parity(rows):
        return pd.DataFrame({"action": rows["state"].str[1:].astype(int) % 2})

    returns = pd.Series([episode() for _ in range(1000)])
    assert case.value_of(by_parity, horizon) == pytest.approx(returns.mean(), abs=4 * returns.sem())


@each_tabular
def test_the_optimum_is_the_best_of_all_plans_for_two_steps(number):
    mdp = tabular_mdp(number, False)
    states, actions = map(range, mdp.rewards.shape)

    def best(state, steps):
        def arriving(reached):
            ends, later = mdp.hazard[reached], best(reached, steps - 1) if steps > 1 else 0
            return ends * mdp.success[reached] + (1 - ends) * mdp.gamma * later

        return max(
            mdp.rewards[state, a] + sum(p * arriving(s) for s, p in enumerate(mdp.transitions[state, a]) if p)
            for a in actions
        )

    assert tabular(number).optimum(2) == pytest.approx(sum(mdp.start[s] * best(s, 2) for s in states))


@pytest.mark.parametrize("number", range(0, 24, 3))
def test_the_worse_rule_is_slightly_below_the_logger(number):
    case, mdp = tabular(number), tabular_mdp(number, False)
    gap = case.optimum(longest(case)) - mdp.value(mdp.uniform, longest(case))
    assert -0.10 <= case.gain_of(case.worse, longest(case)).value / gap <= -0.02


@pytest.mark.parametrize("case", [lambda: tabular(33), lambda: small(9)], ids=["tabular", "simulator"])
def test_propensities_are_the_actions_frequencies(case):
    frame, choices = case().frame, case().reading["discrete_actions"]
    weights = 1 / frame["propensity"]
    assert weights.mean() == pytest.approx(choices, abs=4 * weights.sem())


def test_a_rule_is_asked_only_about_logged_states():
    case, asked = tabular(LACKING_A_STATE), []
    case.value_of(lambda rows: asked.extend(rows["state"]) or always("action", 0)(rows), 5)
    assert asked == sorted(set(case.frame["state"]))


def test_an_action_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="whole number"):
        tabular(32).value_of(always("action", -1), 5)


def test_a_simulated_gain_is_the_difference_of_the_values():
    case, rule = small(11), always("dose", 0.3)
    assert case.gain_of(rule, 10).value == pytest.approx(case.value_of(rule, 10) - case.logger_value(10))


def test_an_episodes_luck_does_not_depend_on_which_others_still_run():
    def third(ids):
        world = CartPole(gusts=5.0)
        world.reset(3, np.random.default_rng(0))
        return world.step(np.array(ids), np.ones(len(ids)))[0][-1].tolist()

    assert third([0, 1, 2]) == pytest.approx(third([2]))


@pytest.mark.parametrize(
    ("name", "make", "advised"),
    [("CartPole-v1", CartPole, 0.2), ("MountainCar-v0", MountainCar, 0.9), ("Pendulum-v1", Pendulum, 0.5)],
)
def test_the_classic_tasks_move_as_gymnasiums(name, make, advised):
    env, world, rng = gym.make(name).unwrapped, make(), np.random.default_rng(0)
    env.reset(seed=0)
    env.action_space.seed(0)
    observations, ours, theirs = world.reset(1, rng), [], []
    for _ in range(200):
        env.state = world.states[0].copy()
        action = world.advice(observations)[0] if rng.random() < advised else env.action_space.sample()
        observations, rewards, ended = world.step(np.array([0]), np.array([action]))
        ours.append(np.hstack([observations[0], rewards, ended]))
        theirs.append(np.hstack(env.step(action)[:3]))
        if ended[0]:
            break
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
