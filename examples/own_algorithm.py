"""An algorithm of one's own in a matrix: cloning, with each stored action weighted by its reward.

In this folder, `offpath run own_algorithm.toml` trains it beside plain cloning.
"""

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.modules import MLP, TanhModule

from offpath_bench import Agent, Context, joins_populations


class RewardWeightedCloning(torch.nn.Module):
    def __init__(self, policy: TensorDictSequential, sharpness: float) -> None:
        super().__init__()
        self.policy, self.sharpness = policy, sharpness

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        error = (self.policy(batch.select("observation"))["action"] - batch["action"]).square().sum(-1)
        weights = (self.sharpness * batch["next", "reward"].squeeze(-1)).softmax(0)
        # The harness minimises the sum of the entries whose names start with "loss", and logs them all.
        return TensorDict(loss=(weights * error).sum(), largest_weight=weights.max())


# Optional: runs that differ only in these options, their seed or their dataset then train as one batch.
@joins_populations("learning_rate", "sharpness")
def build(context: Context) -> Agent:
    options, actions = context.options, context.action_spec.to(context.device)
    network = MLP(
        context.observation_spec["observation"].shape[-1], actions.shape[-1], num_cells=options.hidden
    )
    policy = TensorDictSequential(
        TensorDictModule(network, ["observation"], ["action"]),
        TanhModule(["action"], low=actions.low, high=actions.high),
    ).to(context.device)
    return Agent(
        loss=RewardWeightedCloning(policy, options.sharpness),
        policy=policy,
        optimizer=torch.optim.Adam(policy.parameters(), lr=options.learning_rate),
    )
