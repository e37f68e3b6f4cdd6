"""Conservative Q-learning (Kumar et al. 2020) for discrete actions: the paper's equation 4, on double DQN."""

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictSequential

from offpath.modules.networks import readouts
from offpath.modules.specs import read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import adam, best_allowed, chosen, target_updater
from offpath_bench.algorithms.discrete_cql.spec import DiscreteCQLOptions
from offpath_bench.algorithms.dqn.build import PaperDQNLoss


class ConservativeDQNLoss(PaperDQNLoss):
    """TorchRL 0.15's `DiscreteCQLLoss` bootstraps from the live network, and never reads its target.

    A forbidden action has the lowest float as its Q, so it counts in neither the maximum nor the logsumexp.
    """

    conservative_weight: float

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        with torch.no_grad():
            target = self._target(batch, self._best_values(batch["next"], self._qvalues(batch["next"])))
        qvalues = self._qvalues(batch)
        stored = chosen(qvalues, batch["action"])
        return TensorDict(
            loss_qvalue=(stored - target).square().mean() / 2,
            loss_cql=self.conservative_weight * (qvalues.logsumexp(-1) - stored).mean(),
            pred_value=stored.detach().mean(),
        )


def build(context: Context[DiscreteCQLOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    (network,) = readouts(specs, options.hidden, False, {"action_value": specs.action_spec.space.n})
    policy = TensorDictSequential(network, best_allowed(specs)).to(context.device)
    loss = ConservativeDQNLoss(policy, action_space="categorical")
    loss.conservative_weight = options.conservative_weight
    loss.make_value_estimator(gamma=options.gamma, device=context.device)
    return Agent(
        loss=loss,
        policy=policy,
        optimizer=adam(loss.parameters(), options.learning_rate),
        target_updater=target_updater(loss, options.target_rate),
        target_period=options.target_period,
        critic=lambda rows: chosen(network(rows)["action_value"], rows["action"]),
    )
