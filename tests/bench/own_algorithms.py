"""Users' algorithms on continuous actions, for `fit` and for matrices."""

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn

from offpath_bench import Agent, joins_populations


class Cloning(nn.Module):
    """`jitter` changes the stored actions first."""

    def __init__(self, policy, jitter, weight):
        super().__init__()
        self.policy, self.jitter, self.weight = policy, jitter, weight

    def forward(self, batch):
        wanted = self.jitter(batch["action"])
        error = (self.policy(batch.select("observation"))["action"] - wanted).square().mean()
        return TensorDict(loss=self.weight * error, wanted=wanted.mean())


def cloner(
    jitter=lambda action: action, *, weight=1.0, rate=0.05, optimizer=torch.optim.Adam, width=3, **rest
):
    policy = TensorDictModule(nn.Linear(width, 1), ["observation"], ["action"])
    loss = Cloning(policy, jitter, weight)
    return Agent(loss=loss, policy=policy, optimizer=optimizer(loss.parameters(), lr=rate), **rest)


@joins_populations("learning_rate", "weight")
def build(context):
    options = context.options
    agent = cloner(
        lambda action: action + torch.randn_like(action), weight=options.weight, rate=options.learning_rate
    )
    agent.loss.to(context.device)
    return agent
