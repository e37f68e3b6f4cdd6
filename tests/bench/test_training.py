import json

import pandas as pd
import pytest
import torch
from tensordict import TensorDict

from offpath_bench import load_policy
from offpath_bench.data.statistics import Statistics
from offpath_bench.evaluation.runaway import runaway_value
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import find_task
from offpath_bench.training.member import Member
from tests.bench.support import AIM, LAKE, batches, grid, member_of, small, trained


@pytest.mark.parametrize(
    ("algorithm", "regime", "updates", "options"),
    [
        ("bcq", "random", 400, {"latent_clip": 3.0, "max_perturbation": 1.0}),
        ("ddpg", "random", 600, {"actor_learning_rate": 0.003, "critic_weight_decay": 0.0}),
        (
            "ddpg",
            "online",
            600,
            {"actor_learning_rate": 0.003, "critic_weight_decay": 0.0, "random_steps": 200},
        ),
        ("pcl", "online", 200, {"batch_size": 8}),
        ("pcl", "random", 400, {"path_length": 1}),
        ("trust_pcl", "online", 300, {"kl_budget": 0.1, "target_rate": 0.1, "path_length": 5}),
        ("a2c", "online", 150, {"batch_size": 16}),
        ("dqn", "random", 400, {}),
        ("dqn", "online", 500, {"random_steps": 300, "priority_alpha": 0.5, "double": True}),
        ("td3_bc", "random", 600, {"alpha": 20.0, "batch_size": 64}),
        ("iql", "random", 400, {"inverse_temperature": 15.0, "target_rate": 0.1, "batch_size": 64}),
    ],
)
def test_it_learns_to_aim(tmp_path, algorithm, regime, updates, options):
    options = {"hidden": [32, 32], "learning_rate": 0.005, "gamma": 0.5, **options}
    settings = {"updates": updates, "dataset_steps": 1000, "evaluation_episodes": 30}
    # Random actions give -2.3, and always aiming at the middle -0.6.
    assert trained(tmp_path, grid(algorithm, AIM, regime, options, **settings)).result().final_return > -0.15


@pytest.mark.parametrize("algorithm", ["bc", "vae_bc"])
def test_cloning_an_expert_beats_cloning_noise(tmp_path, algorithm):
    settings = {"updates": 600, "dataset_steps": 2000, "evaluations": 1}
    noise, expert = (
        trained(tmp_path, grid(algorithm, "Hopper-v5", regime, {"hidden": [64, 64]}, **settings))
        .result()
        .final_return
        for regime in ("random", "imitation")
    )
    assert expert > 2 * noise and expert > 500


def test_an_lstm_policy_learns_copy(tmp_path):
    options = {"hidden": [64], "batch_size": 100}
    folder = trained(tmp_path, grid("pcl", "Copy", "online", options, updates=300, evaluation_episodes=100))
    result, curve = folder.result(), pd.read_csv(folder.path / "curve.csv")
    assert result.final_return >= 25 and curve["level"].is_monotonic_increasing and curve["level"].max() > 10
    first = curve[curve["return_mean"] >= 25].iloc[0]
    assert (result.threshold_iterations, result.threshold_env_steps) == (
        first["updates"] / 2,
        first["env_steps"],
    )


@pytest.mark.parametrize("algorithm", ["dqn", "discrete_bcq"])
def test_q_learning_crosses_the_lake_from_random_walks(tmp_path, algorithm):
    options = {"hidden": [32], "learning_rate": 0.003, "gamma": 0.8, "target_rate": 0.1}
    options |= {"target_period": 1} if algorithm == "dqn" else {"threshold": 0.1}
    result = trained(
        tmp_path, grid(algorithm, LAKE, "random", options, updates=500, dataset_steps=4000)
    ).result()
    assert result.final_return == 1 and result.data_return < 0.1


@pytest.mark.parametrize(
    ("algorithm", "task", "regime"),
    [("bcq", "Pendulum-v1", "random"), ("bcq", "Pendulum-v1", "online"), ("pcl", "Copy", "online")],
)
@pytest.mark.usefixtures("untraced")
def test_the_seed_alone_decides_and_not_how_often_it_is_evaluated(tmp_path, algorithm, task, regime):
    def weights(seed, evaluations):
        folder = trained(
            tmp_path, grid(algorithm, task, regime, small(algorithm), evaluations=evaluations), seed
        )
        return torch.cat([each.flatten() for each in load_policy(folder.path).state_dict().values()])

    assert torch.equal(weights(0, 1), weights(0, 7)) and not torch.equal(weights(0, 1), weights(1, 1))


@pytest.mark.parametrize("algorithm", ["ddpg", "pcl"])
def test_online_data_keeps_the_real_last_observation_of_a_time_limit(algorithm):
    batch = next(batches(member_of(grid(algorithm, AIM, "online", small(algorithm) | {"batch_size": 60}))))
    clock, next_clock = (5 * rows["observation"][:, 1] for rows in (batch, batch["next"]))
    assert torch.allclose(next_clock, clock + 1) and not batch["next", "terminated"].any()
    assert torch.equal(batch["next", "done"][:, 0], next_clock > 4.5) and batch["next", "done"].any()


@pytest.mark.parametrize(
    ("algorithm", "regime"),
    [("bcq", "random"), ("ddpg", "online"), ("pcl", "online"), ("trust_pcl", "online")],
)
def test_a_run_that_blows_up_is_scored_on_its_last_finite_policy(tmp_path, algorithm, regime):
    folder = trained(
        tmp_path, grid(algorithm, AIM, regime, small(algorithm) | {"learning_rate": 1e30}, updates=150)
    )
    result = folder.result()
    assert result.status == "diverged" and "not finite" in result.reason and -15 < result.final_return < 0
    assert all(weight.isfinite().all() for weight in load_policy(folder.path).state_dict().values())


def test_finite_weights_that_overflow_are_not_kept():
    member = member_of(grid("pcl", AIM, "random", {"hidden": [16, 16, 16]}))
    policy, batch = member.agent.policy, next(batches(member))
    finite, before = Member(member.agent, member.source), policy(batch.copy())["action"]
    for weight in policy.parameters():
        weight.data *= 1e30 if weight.ndim == 2 else 1
    finite.check(TensorDict(loss=torch.zeros(())), batch, 1)
    assert "the policy of update 0 is scored" in finite.problem
    assert torch.equal(policy(batch.copy())["action"], before)


def test_values_far_past_any_return_are_divergence():
    def verdict(value):
        return runaway_value(value, find_task(AIM), {"gamma": 0.99}, max_reward=4.0)

    assert verdict(3900.0) is None and "no discounted return can pass 400" in verdict(-4100.0)


@pytest.mark.usefixtures("untraced")
def test_a_folder_of_another_kind_or_a_later_format_is_refused(tmp_path):
    with pytest.raises(UserError, match="not the folder of a finished run"):
        load_policy(tmp_path)
    folder = trained(tmp_path, grid("bc", AIM, "random"))
    folder.result_path.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="format version 2"):
        load_policy(folder.path)


def test_a_column_in_small_units_is_scaled_and_a_constant_one_is_not():
    observations = torch.tensor([[-3e-6, 0.1, 0.0], [3e-6, 0.1, 0.0]]).repeat(500, 1)
    assert Statistics.of(observations).std.tolist() == pytest.approx([3e-6, 1, 1])
