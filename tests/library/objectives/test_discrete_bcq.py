"""Discrete BCQ against a slow loop, and against behaviour probabilities that are known."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.testing import assert_close
from torchrl.data import Categorical, MultiCategorical, OneHot, Unbounded
from torchrl.objectives import SoftUpdate

from offpath import DiscreteBCQLoss
from tests.library.support import CHOICES, FEATURES, episodes, gradient, mlp, total


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.999])
@pytest.mark.parametrize("one_hot", [False, True])
def test_values_and_gradients_are_the_authors(threshold, one_hot):
    qvalue, imitation, batch = mlp(CHOICES), mlp(CHOICES), episodes([20, 20], terminal=[True, False])
    networks = (
        TensorDictModule(qvalue, ["observation"], ["action_value"]),
        TensorDictModule(imitation, ["observation"], ["logits"]),
    )
    loss = DiscreteBCQLoss(*networks, threshold=threshold).make_value_estimator(gamma=0.9)
    SoftUpdate(loss, tau=0.1)
    target_values = qvalue(batch["next", "observation"]).detach()
    for weight in loss.parameters():
        weight.data += 0.5 * torch.randn_like(weight)

    terms = []
    for row, target_value in zip(batch.unbind(0), target_values, strict=True):
        following, logits = row["next", "observation"], imitation(row["observation"])
        likely = imitation(following).softmax(-1)
        allowed = [action for action in range(CHOICES) if likely[action] / likely.max() > threshold]
        best = max(allowed, key=lambda action, following=following: qvalue(following)[action])
        target = row["next", "reward"][0] + (0 if row["next", "terminated"] else 0.9 * target_value[best])
        huber = nn.functional.huber_loss(qvalue(row["observation"])[row["action"]], target)
        terms.append(torch.stack([huber, -logits.log_softmax(-1)[row["action"]] + 0.01 * (logits**2).mean()]))

    out = loss(batch.set("action", nn.functional.one_hot(batch["action"], CHOICES)) if one_hot else batch)
    for name, expected in zip(("loss_qvalue", "loss_imitation"), torch.stack(terms).mean(0), strict=True):
        assert_close(out[name], expected)
        assert_close(gradient(out[name], loss.parameters()), gradient(expected, loss.parameters()))
    assert {
        0.0: out["allowed_share"] == 1,
        0.3: 0.25 < out["allowed_share"] < 1,
        0.999: out["allowed_share"] < 0.27,
    }[threshold]


def test_it_recovers_the_behaviour_and_excludes_rare_and_unseen_actions():
    behaviour = torch.tensor([0.6, 0.3, 0.1, 0.0])
    action = torch.repeat_interleave((100 * behaviour).round().long())
    outcome = {
        "observation": torch.zeros(100).long(),
        "reward": action[:, None].float(),
        "done": torch.ones(100, 1),
    }
    batch = TensorDict(observation=torch.zeros(100).long(), action=action, next=outcome, batch_size=100)
    optimistic, logits = (
        nn.Embedding.from_pretrained(torch.full((1, 4), start), freeze=False) for start in (9.0, -1.0)
    )
    networks = (
        TensorDictModule(optimistic, ["observation"], ["action_value"]),
        TensorDictModule(logits, ["observation"], ["logits"]),
    )
    loss = DiscreteBCQLoss(*networks, delay_qvalue=False, logit_penalty=0.001)
    optimizer, policy = torch.optim.Adam(loss.parameters(), lr=0.1), loss.policy()
    for _ in range(300):
        optimizer.zero_grad()
        total(loss(batch)).backward()
        optimizer.step()
    assert_close(logits.weight[0].softmax(-1).detach(), behaviour, atol=0.01, rtol=0)
    for threshold, expected in {0.9: 0, 0.3: 1, 0.1: 2, 0.0: 3}.items():
        loss.threshold = threshold
        assert policy(batch[0])["action"] == expected
    loss.threshold = 0.3
    assert policy(batch[0].set("action_mask", torch.tensor([False, False, True, True])))["action"] == 2


@pytest.mark.parametrize("spec", [Categorical(3), OneHot(3), Categorical(3, (1,))])
def test_the_policy_writes_what_the_spec_asks_for(spec):
    policy = DiscreteBCQLoss.from_specs(Unbounded(FEATURES), spec, hidden=(4,)).policy()
    action = policy(TensorDict(observation=torch.randn(FEATURES)))["action"].to(spec.dtype)
    assert action.shape == spec.shape and spec.is_in(action)


def test_a_threshold_of_one_and_several_heads_are_refused():
    with pytest.raises(ValueError, match="no action would be allowed"):
        DiscreteBCQLoss.from_specs(Unbounded(FEATURES), Categorical(3), threshold=1.0)
    with pytest.raises(ValueError, match="2 heads"):
        DiscreteBCQLoss.from_specs(Unbounded(FEATURES), MultiCategorical([2, 2]), delay_qvalue=False)(
            episodes([3])
        )


def test_masked_actions_get_no_probability_and_are_not_bootstrapped_from():
    loss = DiscreteBCQLoss.from_specs(Unbounded(FEATURES), Categorical(CHOICES), hidden=(4,))
    SoftUpdate(loss, tau=0.1)
    batch = episodes([8], terminal=[False])
    only_stored = nn.functional.one_hot(batch["action"], CHOICES).bool()
    out = loss(batch.update({"action_mask": only_stored, ("next", "action_mask"): only_stored}))
    next_value = loss.qvalue_network(batch["next"].copy())["action_value"][only_stored]
    assert out["log_prob"] == 0
    assert_close(out["target_value"], (batch["next", "reward"][:, 0] + 0.99 * next_value).mean().detach())
