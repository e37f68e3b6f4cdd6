"""The estimators on their own."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch.testing import assert_close
from torchrl.data import Bounded, Unbounded
from torchrl.objectives import SoftUpdate
from torchrl.objectives.utils import build_value_estimator

from offpath import BatchConstrainedEstimator, BCQLoss, SoftPathEstimator
from tests.library.support import FEATURES, episodes, gradient, mlp, outputs_of, pcl, slow_paths, total

SETTINGS = {"gamma": 0.9, "temperature": 0.3, "path_length": 3}


@pytest.fixture
def batch():
    return episodes([5, 1, 4], terminal=[True, False, False])


def test_the_soft_path_target_from_networks_or_from_stored_values(batch):
    loss = pcl()
    log_prob, value, next_value = outputs_of(loss, batch)
    residual, _, _ = slow_paths(batch, log_prob, value, next_value, **SETTINGS)
    networks = {"actor_network": loss.actor_network, "value_network": loss.value_network}
    stored = {
        "action_log_prob": log_prob,
        "state_value": value[:, None],
        ("next", "state_value"): next_value[:, None],
    }
    for options, data in ((networks, batch), ({}, batch.clone().update(stored))):
        out = SoftPathEstimator(**SETTINGS, **options, differentiable=True)(data.copy())
        assert_close(out["advantage"][:, 0], residual)
        assert_close(out["value_target"][:, 0], residual + value)
        assert_close(
            gradient(out["advantage"].sum(), loss.parameters()), gradient(residual.sum(), loss.parameters())
        )
        plain = SoftPathEstimator(**SETTINGS, **options)
        assert not plain(data.copy())["advantage"].requires_grad
        assert_close(plain.value_estimate(data), out["value_target"].detach())
        no_future, _, _ = slow_paths(batch, log_prob, 0 * value, 0 * value, **SETTINGS)
        assert_close(plain.value_estimate(data, next_value=torch.zeros(10, 1))[:, 0], no_future.detach())


def test_the_soft_path_target_takes_end_values_from_target_params(batch):
    loss, lagged = pcl(), pcl()
    log_prob, value, _ = outputs_of(loss, batch)
    residual, _, _ = slow_paths(batch, log_prob, value, outputs_of(lagged, batch)[2], **SETTINGS)
    estimator = SoftPathEstimator(
        **SETTINGS, actor_network=loss.actor_network, value_network=loss.value_network
    )
    assert_close(
        estimator(batch, target_params=lagged.value_network_params)["advantage"][:, 0], residual.detach()
    )


def test_the_batch_constrained_target_from_networks(batch):
    critics = [
        TensorDictModule(mlp(1, FEATURES + 1), ["observation", "action"], ["state_action_value"])
        for _ in "12"
    ]
    choices = torch.tensor([[-1.0], [0.0], [2.0]])
    proposal = TensorDictModule(lambda rows: choices.repeat(len(rows) // 3, 1), ["observation"], ["action"])
    batch["action"] = torch.randn(len(batch), 1)
    estimator = BatchConstrainedEstimator(
        gamma=0.9, value_network=critics, proposal_network=proposal, num_candidates=3
    )
    for row in estimator(batch).unbind(0):
        pairs = [
            [critic.module(row["next", "observation"], action) for critic in critics] for action in choices
        ]
        future = (
            0 if row["next", "terminated"] else max(0.75 * min(pair) + 0.25 * max(pair) for pair in pairs)
        )
        assert_close(row["value_target"], row["next", "reward"] + 0.9 * future)
        assert_close(
            row["advantage"], row["value_target"] - critics[0].module(row["observation"], row["action"])
        )
    zeros = TensorDict.from_modules(*critics).data.zero_()
    assert_close(estimator.value_estimate(batch, zeros), batch["next", "reward"])


def test_candidate_values_of_the_wrong_shape_are_refused(batch):
    with pytest.raises(
        ValueError, match=r"shape \(10, 1\), expected \(10,\) followed by \(candidates, critics\)"
    ):
        BatchConstrainedEstimator().value_estimate(batch, next_value=torch.zeros(10, 1))


def test_both_are_in_torchrls_registry():
    assert isinstance(build_value_estimator(pcl(), "soft_path"), SoftPathEstimator)
    assert isinstance(build_value_estimator(object(), "batch_constrained"), BatchConstrainedEstimator)


def test_the_losses_take_their_targets_from_their_estimators(batch):
    class ZeroPath(SoftPathEstimator):
        def path_targets(self, *args, **kwargs):
            return 0 * super().path_targets(*args, **kwargs)

    class Seven(BatchConstrainedEstimator):
        def value_estimate(self, *args, **kwargs):
            return 0 * super().value_estimate(*args, **kwargs) + 7

    loss = pcl().make_value_estimator(ZeroPath)
    loss(batch)
    assert_close(batch["td_error"], outputs_of(loss, batch)[1].detach().square())
    loss = BCQLoss.from_specs(Unbounded(FEATURES), Bounded(0, 3, (1,)), hidden=(4,)).make_value_estimator(
        Seven
    )
    SoftUpdate(loss, tau=0.1)
    assert loss(batch)["target_value"] == 7


def test_a_loss_adopts_the_settings_that_an_estimator_was_given_and_keeps_its_others(batch):
    loss = pcl(temperature=0.3, path_length=7).make_value_estimator(
        SoftPathEstimator(gamma=0.9, path_length=2)
    )
    assert (loss.path_length, loss.value_estimator.temperature) == (2, 0.3)
    loss.make_value_estimator(temperature=0.5)
    assert (loss.temperature, loss.path_length, loss.gamma) == (0.5, 2, 0.9)
    before = total(loss(batch))
    loss.path_length = 1
    assert (
        loss(batch)["path_length"] == loss.value_estimator.path_length == 1 and total(loss(batch)) != before
    )
