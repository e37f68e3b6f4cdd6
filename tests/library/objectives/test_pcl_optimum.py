"""On a small deterministic MDP, the soft optimum is where PCL's residual vanishes, and training finds it."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.distributions import Categorical
from torch.testing import assert_close
from torchrl.modules import ProbabilisticActor

from offpath import PCLLoss, UnifiedPCLLoss
from tests.library.support import total

GAMMA, TAU, TERMINAL = 0.8, 0.5, 4
NEXT = torch.tensor([[1, 2, 0], [3, 0, 2], [4, 1, 3], [0, 4, 1]])
REWARD = torch.tensor([[0.0, 0.5, -0.2], [1.0, 0.1, -1.0], [2.0, 0.0, 0.3], [-0.5, 0.7, 0.2]])


def soft_optimum():
    value = torch.zeros(5)
    for _ in range(300):
        qvalues = REWARD + GAMMA * value[NEXT]
        value[:TERMINAL] = TAU * (qvalues / TAU).logsumexp(-1)
    return qvalues, value[:TERMINAL]


def skewed_episodes(count=30, limit=6):
    """Episodes of a policy far from the optimal one; some end in the terminal state and some are cut off."""
    rows = []
    for episode in range(count):
        state = episode % TERMINAL
        for step in range(limit):
            action = int(torch.multinomial(torch.tensor([0.2, 0.3, 0.5]), 1))
            following = int(NEXT[state, action])
            ended = following == TERMINAL
            outcome = {"observation": following, "reward": REWARD[state, action, None], "terminated": [ended]}
            rows.append(TensorDict(observation=state, action=action, next=outcome))
            rows[-1]["next", "done"] = torch.tensor([ended or step == limit - 1])
            if ended:
                break
            state = following
    return torch.stack(rows).auto_batch_size_(1)


def table(values, key):
    # The terminal state's entry is wrong on purpose: it must never be used.
    weights = torch.cat([values, torch.full_like(values[:1], 99.0)])
    return TensorDictModule(nn.Embedding.from_pretrained(weights, freeze=False), ["observation"], [key])


def build(kind, qvalues, value, path_length):
    if kind is UnifiedPCLLoss:
        loss = kind(table(qvalues, "action_value"), temperature=TAU, path_length=path_length)
    else:
        actor = ProbabilisticActor(table(qvalues / TAU, "logits"), ["logits"], distribution_class=Categorical)
        loss = kind(actor, table(value[:, None], "state_value"), temperature=TAU, path_length=path_length)
    return loss.make_value_estimator(gamma=GAMMA)


@pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss])
@pytest.mark.parametrize("path_length", range(1, 8))
def test_the_residual_is_zero_at_the_soft_optimum_and_not_beside_it(kind, path_length):
    batch, (qvalues, value) = skewed_episodes(), soft_optimum()
    build(kind, qvalues, value, path_length)(batch)
    assert batch["td_error"].max() < 1e-10
    build(kind, qvalues + 0.1, value + 0.1, path_length)(batch)
    assert batch["td_error"].max() > 1e-3


@pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss])
@pytest.mark.parametrize("path_length", [1, 3])
def test_training_on_off_policy_data_reaches_the_soft_optimum(kind, path_length):
    batch, (qvalues, value) = skewed_episodes(), soft_optimum()
    loss = build(kind, torch.zeros(4, 3), torch.zeros(4), path_length)
    optimizer = torch.optim.Adam(loss.parameters(), lr=0.1)
    for _ in range(500):
        optimizer.zero_grad()
        total(loss(batch)).backward()
        optimizer.step()
    states = TensorDict(observation=torch.arange(4), batch_size=4)
    learned = [
        loss.policy().get_dist(states.copy()).log_prob(torch.full((4,), action)) for action in range(3)
    ]
    assert_close(torch.stack(learned, -1).exp(), (qvalues / TAU).softmax(-1), atol=5e-3, rtol=0)
    assert_close(loss.value_network(states)["state_value"][:, 0], value, atol=1e-2, rtol=0)
