"""What each regime lets a member see."""

import math
from itertools import islice

import pandas as pd
import pytest
import torch

from offpath_bench.data.store import read_dataset
from offpath_bench.evaluation.curve import Curve
from offpath_bench.evaluation.settings import Measurement
from offpath_bench.tasks.steps import episode_lengths, episode_sums
from offpath_bench.training.priorities import Priorities
from offpath_bench.training.update import Alone, update
from tests.bench.support import (
    AIM,
    CPU,
    SMALL,
    batches,
    fitted,
    grid,
    member_of,
    prepared,
    quiet,
    small,
    trained,
)
from tests.library.support import assert_frequencies

TRAINER = {"hidden": [32, 32], "gamma": 0.5, "actor_learning_rate": 0.003, "critic_weight_decay": 0.0}
TRAINER |= {"learning_rate": 0.005, "batch_size": 32}


def rows_of(batch, steps):
    """Where each step of a batch lies in the dataset, by its random target."""
    return (batch["observation"][..., :1] == steps["observation"][:, 0]).int().argmax(-1)


@pytest.mark.parametrize("algorithm", ["bc", "pcl"])
def test_a_concurrent_learner_sees_the_first_share_of_the_data_and_no_statistic_of_the_rest(algorithm):
    settings = {"updates": 10, "dataset_steps": 50, "behaviour": SMALL}
    member = member_of(grid(algorithm, AIM, "concurrent", {"batch_size": 500}, **settings))
    steps = member.dataset.steps
    for number, batch in enumerate(islice(batches(member), 10), start=1):
        assert rows_of(batch, steps).unique().tolist() == list(range(5 * number))
    assert (member.record.policy.mean == 0).all() and (member.record.policy.std == 1).all()


@pytest.mark.parametrize(("regime", "noise"), [("final_buffer", 0.5), ("concurrent", 0.1)])
def test_the_agent_behind_the_data_learns_under_the_regimes_noise(regime, noise):
    run = prepared(grid("bc", AIM, regime, dataset_steps=1003, behaviour=TRAINER), seed=0)
    dataset = read_dataset(run.cell.dataset.folder)
    steps, (*_, final) = dataset.steps, dataset.record["behaviour_curve"]
    miss = (steps["action"][:, 0] - 5 - steps["observation"][:, 0]).abs() / 5
    assert len(steps) == 1003 and episode_lengths(steps).tolist() == [5] * 200 + [3]
    assert dataset.record["mean_return"] == pytest.approx(
        steps["next", "reward"][:1000].sum().item() / 200, rel=1e-4
    )
    # Clipping leaves the median alone, which for |N(0, σ)| is 0.674 σ.
    # The agent's own miss adds to σ, and is under 0.2 if its return is above -0.2.
    assert 0.674 * noise - 0.06 < miss[-300:].median() < 0.674 * math.hypot(noise, 0.2) + 0.06
    assert final["return_mean"] > -0.2 and miss[:100].median() > 0.35


def test_a_run_keeps_the_curve_and_the_values_of_the_agent_behind_its_data(tmp_path):
    folder = trained(tmp_path, grid("bc", "Pendulum-v1", "concurrent", behaviour=SMALL))
    curve = pd.read_csv(folder.path / "behaviour.csv")
    assert curve["env_steps"].iloc[-1] == 200 and curve["true_value"].iloc[-1] < -100
    assert -100 < curve["value_estimate"].iloc[-1] < 1


@pytest.mark.parametrize("algorithm", ["pcl", "dqn"])
def test_ten_perfect_demonstrations_outlast_the_replay_and_lead_it(algorithm):
    member = member_of(grid(algorithm, "ReversedAddition", "online_demos", SMALL | {"replay_episodes": 20}))
    source = member.source
    shown = source.buffer[:10]
    for batch in islice(batches(member), 20):
        update(Alone(member.agent), batch)
    assert len(source.buffer) == 20 and (source.buffer[:10] == shown).all()
    returns = episode_sums(shown, shown["next", "reward"])
    assert (
        len(returns) == 10 and shown["next", "reward"].min() == 0 and 2 <= returns.min() < returns.max() <= 11
    )
    if algorithm == "pcl":
        chances = source.buffer.sampler.probabilities(source.buffer.storage)
    else:
        source.priorities.draw(1, 20)
        chances = source.priorities.values
    assert (chances[:10] == chances.max()).all() and chances.min() < chances.max()


def test_fresh_episodes_are_whole_and_all_the_current_policys():
    member = member_of(grid("a2c", "Copy", "online"))
    fresh, (*_, bias) = batches(member), member.record.policy.parameters()
    for action in (0, 1, 3, 4):
        bias.data.zero_()[action] = 100
        batch = next(fresh)
        assert (batch["action"] == action).all() and len(episode_lengths(batch)) == 8
        assert torch.equal(batch["previous_action"] == 20, batch["next", "done"][:, 0].roll(1))


def test_each_first_observation_is_that_of_the_episode_that_follows():
    batch = torch.cat(list(islice(batches(member_of(grid("a2c", "CartPole-v1", "online"))), 10)))
    position, speed = batch["observation"][:, 0], batch["observation"][:, 1]
    torch.testing.assert_close(batch["next", "observation"][:, 0], position + 0.02 * speed)


def test_trust_pcl_replays_recent_segments_most_and_moves_its_prior_weight():
    options = SMALL | {"batch_size": 4000, "replay_alpha": 0.5, "replay_segments": 4, "path_length": 5}
    member = member_of(grid("trust_pcl", AIM, "online", options))
    *_, batch = islice(batches(member), 6)
    slots = rows_of(batch[:, 0], member.source.buffer[:][:, 0])
    # The sixth segment went to slot 1.
    assert_frequencies(slots.bincount(), (-0.5 * torch.tensor([1.0, 0, 3, 2])).softmax(0))
    assert member.agent.loss.prior_coeff == pytest.approx(500 - 499 * 0.99**6, rel=1e-4)


def test_priorities_follow_the_errors_and_the_weights_undo_them():
    priorities = Priorities(10, alpha=0.5, beta=1.0, generator=torch.Generator().manual_seed(0))
    priorities.update(torch.arange(3), torch.tensor([1.0, 4.0, 16.0]))
    priorities.add(torch.tensor([3]))
    index, weights = priorities.draw(20_000, stored=4)
    assert_frequencies(index.bincount(), torch.tensor([1, 2, 4, 4]) / 11)
    torch.testing.assert_close(weights, torch.tensor([1, 0.5, 0.25, 0.25])[index])


def test_dqn_explores_with_its_epsilon_and_writes_its_errors_back():
    options = small("dqn") | {"epsilon": 0.5, "random_steps": 0, "learning_rate": 1e-9}
    member = member_of(grid("dqn", "CartPole-v1", "online", options, updates=600))
    list(member.record.policy.parameters())[-1].data[1] = 100
    for batch in islice(batches(member), 600):
        update(Alone(member.agent), batch)
    steps, chances = member.source.buffer[:], member.source.priorities.values[:600]
    assert steps["action"].float().mean() == pytest.approx(0.75, abs=0.06)
    # Action 0 is valued 100 below its target, and action 1 about right unless the pole falls.
    assert chances[steps["action"] == 0].median() > 5 * chances[steps["action"] == 1].quantile(0.25)


def test_each_seed_draws_its_own_tree_and_is_scored_on_it():
    def solved(seed):
        member = member_of(grid("pcl", "SyntheticTree", "online", updates=1), seed)
        best, table = member.source.fresh.env.base_env.best_actions, next(member.record.policy.parameters())
        table.data[: len(best), 1] = 200 * best - 100
        fitted([member], callbacks=[Curve([member.record], Measurement(), CPU, quiet)])
        return best, member.record.points[0]["return_mean"]

    (first, score), (second, _) = solved(0), solved(1)
    assert score == pytest.approx(20) and not torch.equal(first, second)
