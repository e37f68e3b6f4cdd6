"""Each estimator against exact values, on a decision process with random transitions."""

import numpy as np
import pandas as pd
import pytest
import torch

import offpath_bench as ob
from offpath_bench.evaluation.behaviour import Behaviour, propensities_of
from offpath_bench.evaluation.evidence import Evidence
from offpath_bench.evaluation.resampling import resampled_counts
from tests.bench.logs.samples import read
from tests.bench.selection.toys import LIMIT, LOGGER, RULE, STATES, by_rule, played, small_mdp, true_gain
from tests.bench.support import quiet

READING = {"categorical": ["state"], "discrete_actions": 2}
LOGGED = {"columns": {"propensity": "propensity"}}
ESTIMATORS = ["fqe", "doubly_robust", "importance_sampling"]


@pytest.fixture(autouse=True)
def short_behaviour_fits(monkeypatch):
    monkeypatch.setattr("offpath_bench.evaluation.behaviour.MAX_UPDATES", 100)
    monkeypatch.setattr("offpath_bench.evaluation.behaviour.CHECKS", 2)


def estimates(frame, rule=by_rule, gamma=1.0, updates=200, logged=True, **settings):
    if not logged:
        frame = frame.drop(columns="propensity")
    reading = READING | (LOGGED if logged else {})
    return ob.evaluate(rule, frame, gamma=gamma, updates=updates, **reading | settings).set_index("estimator")


@pytest.mark.parametrize(("gamma", "logged"), [(1.0, True), (0.7, False)])
def test_each_estimator_gives_the_exact_gain_and_value(gamma, logged):
    mdp = small_mdp(gamma)
    found, gain = estimates(played(mdp), gamma=gamma, logged=logged), true_gain(mdp)
    assert found.index.tolist() == ESTIMATORS
    assert found["gain"].tolist() == pytest.approx([gain] * 3, rel=0.1)
    assert found["value"].tolist() == pytest.approx([mdp.value(mdp.always(RULE), LIMIT)] * 3, rel=0.03)
    assert ((found["gain_low"] < gain) & (gain < found["gain_high"])).all()
    assert (found["gain_high"] - found["gain_low"]).max() < gain / 2


def test_a_shorter_horizon_counts_its_own_steps_alone():
    mdp = small_mdp()
    found = estimates(played(mdp), horizon=2)
    assert found["gain"].tolist() == pytest.approx([true_gain(mdp, 2)] * 3, rel=0.1)
    assert found["logger_value"].iloc[0] == pytest.approx(mdp.value(LOGGER, 2), rel=0.02)


def test_an_outcome_at_a_step_that_the_observation_does_not_show_is_credited_to_that_step():
    silent = {"rewards": np.zeros((STATES, 2)), "reward_noise": 0.0, "hazard": np.zeros(STATES)}
    mdp = small_mdp(**silent, success=np.linspace(0, 1, STATES), length=3)
    best = max(map(np.array, np.ndindex((2,) * STATES)), key=lambda rule: true_gain(mdp, 3, rule))
    found = estimates(played(mdp, 8000), lambda rows: best[rows["state"]], updates=500, layout="steps")
    assert found["gain"]["fqe"] == pytest.approx(true_gain(mdp, 3, best), rel=0.15)


def test_the_doubly_robust_estimate_survives_a_wrong_q():
    mdp = small_mdp()
    errors = (estimates(played(mdp), updates=1)["gain"] / true_gain(mdp) - 1).abs()
    assert errors["fqe"] > 0.5
    assert errors["doubly_robust"] < 0.1


def test_it_survives_wrong_propensities_too():
    mdp = small_mdp()
    frame = played(mdp)
    wrong = frame.assign(propensity=frame["propensity"] * np.where(frame["state"] < 3, 0.3, 1))
    errors = (estimates(wrong)["gain"] / true_gain(mdp) - 1).abs()
    assert errors["importance_sampling"] > 0.2
    assert errors["doubly_robust"] < 0.1


def test_importance_sampling_and_its_sample_size_follow_their_formulas():
    frame = played(small_mdp(), 3000)
    found = estimates(frame, gamma=0.9, updates=1).loc["importance_sampling"]
    frame["step"] = frame.groupby("episode").cumcount()
    frame["ratio"] = (frame["action"] == by_rule(frame)) / frame["propensity"]
    ratios, rewards = (
        frame.pivot(index="episode", columns="step", values=name) for name in ("ratio", "reward")
    )
    weights = ratios.fillna(1).cumprod(axis=1)
    value = (0.9 ** np.arange(LIMIT) * (weights * rewards.fillna(0)).sum() / weights.sum()).sum()
    assert found["value"] == pytest.approx(value, rel=1e-3)
    last = weights[LIMIT - 1]
    assert found["effective_sample_size"] == pytest.approx(last.sum() ** 2 / (last**2).sum())


def test_episodes_that_are_cut_at_different_steps_do_not_lower_either_value():
    mdp = small_mdp()
    frame = played(mdp, 6000)
    step = frame.groupby("episode").cumcount() + 1
    limit = np.random.default_rng(0).choice([2, LIMIT], 6000, p=[0.4, 0.6])[frame["episode"]]
    cut = frame.assign(truncated=(step == limit) & ~frame["terminated"])[step <= limit]
    found = estimates(cut)
    assert cut["reward"].sum() / 6000 < 0.85 * mdp.value(LOGGER, LIMIT)
    assert found["logger_value"].iloc[0] == pytest.approx(mdp.value(LOGGER, LIMIT), rel=0.02)
    assert found["gain"].tolist() == pytest.approx([true_gain(mdp)] * 3, rel=0.12)


def test_a_last_row_without_its_next_observation_still_counts():
    frame = played(small_mdp(), 50).drop(columns="next_state")
    found = estimates(frame, updates=1, ends="cut", horizon=LIMIT)
    assert found["logger_value"].iloc[0] == pytest.approx(frame["reward"].sum() / 50)


def test_a_horizon_past_the_cuts_is_refused():
    with pytest.raises(ValueError, match="cut off after at most 5 steps"):
        estimates(played(small_mdp(), 50), horizon=LIMIT + 1)


def modelled(logs, updates):
    evidence = Evidence(logs.steps, logs.spaces.actions)
    return propensities_of(evidence, Behaviour.fitted(evidence, updates, quiet))


def test_the_behaviour_model_finds_the_loggers_probabilities():
    frame = played(small_mdp(), 3000)
    logs = read(frame.drop(columns="propensity"), **READING)
    found = modelled(logs, 200)
    assert np.abs(found.numpy() - frame["propensity"]).mean() < 0.02


def test_the_behaviour_model_cannot_learn_a_row_by_heart():
    columns = {"obs": torch.randn(100, 30), "action": torch.randint(2, (100,)), "reward": torch.ones(100)}
    logs = read(columns | {"terminated": torch.ones(100)}, discrete_actions=2)
    found = modelled(logs, 100)
    assert found.mean() < 0.6


def test_groups_are_resampled_whole_and_copies_add_no_certainty():
    frame = played(small_mdp(), 100)
    copies = pd.concat(
        [frame.assign(patient=frame["episode"], episode=frame["episode"] + 100 * n) for n in range(9)]
    )

    def width(**columns):
        found = estimates(copies, updates=1, columns=LOGGED["columns"] | columns).loc["importance_sampling"]
        return found["gain_high"] - found["gain_low"]

    logs = read(copies, **READING, columns={"group": "patient"})
    counts = resampled_counts(Evidence(logs.steps, logs.spaces.actions)).view(20, 9, 100)
    assert (counts == counts[:, :1]).all()
    assert width(group="patient") > 2 * width()


def test_a_continuous_gain_holds_no_more_than_the_time_limit_allows():
    """Past the limit, the policy's value would be a hundred steps' worth."""
    generator, rows = np.random.default_rng(0), 4000
    state, action = generator.uniform(-1, 1, (2, rows + 1))[:, :, None]
    is_last = np.arange(rows) % 10 == 9
    columns = {
        "obs": state[:-1],
        "next_obs": np.where(is_last[:, None], 0, state[1:]),
        "action": action[:-1],
        "truncated": is_last,
    }
    logs = ob.load_logs(columns | {"reward": 5 - (action - state)[:-1, 0] ** 2}, action_low=-1, action_high=1)
    (found,) = ob.evaluate(lambda rows: rows.iloc[:, 0], logs, updates=400).to_dict("records")
    steps = (0.99 ** np.arange(10)).sum()
    assert found["gain"] == pytest.approx(2 / 3 * steps, rel=0.1)
    assert found["value"] == pytest.approx(5 * steps, rel=0.02)


def test_open_cases_without_a_next_observation_do_not_make_ends_seem_likelier():
    silent = {"rewards": np.zeros((STATES, 2)), "reward_noise": 0.0, "success": np.ones(STATES)}
    mdp = small_mdp(**silent, hazard=np.linspace(0, 0.4, STATES))
    frame = played(mdp, 10_000).drop(columns=["next_state", "truncated"])
    lengths = np.random.default_rng(0).geometric(0.25, 10_000)[frame["episode"]]
    cut = frame[frame.groupby("episode").cumcount() < lengths]
    found = estimates(cut, ends="cut", layout="steps", horizon=3)
    assert found["value"].tolist() == pytest.approx([mdp.value(mdp.always(RULE), 3)] * 3, rel=0.06)


def test_an_outcome_at_a_limit_that_few_episodes_reach_is_credited_to_it():
    generator = np.random.default_rng(0)
    action = generator.integers(2, size=(6000, 6))
    resolved = generator.random(action.shape) < 0.25 + 0.3 * action
    running = resolved.cumsum(1) - resolved == 0
    episode, step = running.nonzero()
    reward = -10.0 * ((step == 5) & ~resolved[running])
    frame = pd.DataFrame({"episode": episode, "state": 0, "action": action[running], "reward": reward})
    found = estimates(
        frame.assign(propensity=0.5), lambda rows: [0] * len(rows), ends="terminal", layout="steps"
    )
    assert found["gain"]["fqe"] == pytest.approx(-10 * (0.75**6 - 0.6**6), rel=0.25)
