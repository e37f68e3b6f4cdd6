"""DQN. TorchRL's loss takes one choice a step without memory; the two subclasses add the papers' cases."""

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torchrl.modules import set_recurrent_mode
from torchrl.objectives import DQNLoss

from offpath.data.boundaries import behind
from offpath.estimators.base import using
from offpath.modules.networks import readouts
from offpath.modules.specs import action_bounds, is_discrete, read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import (
    adam,
    best_allowed,
    chosen,
    pcl_paper_network,
    pcl_paper_optimizer,
    target_updater,
)
from offpath_bench.algorithms.dqn.spec import DQNOptions


class Bins(nn.Module):
    """Equal intervals of each action dimension. Called on Q-values, it gives the best ones' centres."""

    low: Tensor
    width: Tensor

    def __init__(self, low: Tensor, high: Tensor, count: int) -> None:
        super().__init__()
        self.count = count
        self.register_buffer("low", low)
        self.register_buffer("width", (high - low) / count)

    def index(self, action: Tensor) -> Tensor:
        return ((action - self.low) / self.width).long().clamp(0, self.count - 1)

    def forward(self, qvalues: Tensor) -> tuple[Tensor, Tensor]:
        qvalues = qvalues.unflatten(-1, (-1, self.count))
        return qvalues, self.low + (qvalues.argmax(-1) + 0.5) * self.width


class PaperDQNLoss(DQNLoss):
    """The parts of a DQN update, for a subclass's `forward`."""

    def _qvalues(self, rows: TensorDictBase, target: bool = False) -> Tensor:
        params = self.target_value_network_params if target else self.value_network_params
        with using(params, self.value_network), set_recurrent_mode(True):
            return self.value_network(rows.select(*self.value_network.in_keys, strict=False))["action_value"]

    @torch.no_grad()
    def _best_values(self, rows: TensorDictBase, online: Tensor | None) -> Tensor:
        lagged = self._qvalues(rows, target=True)
        return chosen(lagged, (lagged if online is None else online).argmax(-1))

    def _target(self, batch: TensorDictBase, next_value: Tensor) -> Tensor:
        return self.value_estimator.value_estimate(batch, next_value=next_value.unsqueeze(-1)).squeeze(-1)


class BinnedDQNLoss(PaperDQNLoss):
    """The BCQ paper's: every dimension's bin is regressed to r + γ · the mean of the dimensions' maxima."""

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        online = self._qvalues(batch["next"]) if self.double_dqn else None
        target = self._target(batch, self._best_values(batch["next"], online).mean(-1))
        error = (self.stored_values(batch) - target.unsqueeze(-1)).square().mean(-1)
        batch.set("td_error", error.detach())
        return TensorDict(loss=self._reduce_loss(error, batch, weights=batch.get("priority_weight", None)))

    def stored_values(self, rows: TensorDictBase) -> Tensor:
        return chosen(self._qvalues(rows), self.value_network[-1].module.index(rows["action"]))


class EpisodeDQNLoss(PaperDQNLoss):
    """On episodes laid end to end in the last dimension, so that each network unrolls its own memory."""

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        done, terminated = (batch["next", flag].squeeze(-1) for flag in ("done", "terminated"))
        goes_on = behind(~done)
        rows = batch.copy().set("is_init", ~goes_on.unsqueeze(-1))
        qvalues = self._qvalues(rows)
        target = self._target(
            batch, self._best_values(rows, qvalues if self.double_dqn else None).roll(-1, -1)
        )
        value = chosen(qvalues, batch["action"])
        # A step that is cut off has no next row to take a value from.
        error = torch.where(terminated | goes_on.roll(-1, -1), value - target, 0).square()
        batch.set("td_error", error.detach())
        loss = (batch.get("priority_weight", 1.0) * error).sum() / 2
        return TensorDict(loss=loss, pred_value=value.detach().mean())


def build(context: Context[DQNOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    kind: type[DQNLoss] = DQNLoss if context.network == "mlp" else EpisodeDQNLoss
    if is_discrete(specs.action_spec):
        size = specs.action_spec.space.n
        greedy = best_allowed(specs)
    else:
        kind, bins = BinnedDQNLoss, Bins(*action_bounds(specs.action_spec), options.bins)
        size = len(bins.low) * options.bins
        greedy = TensorDictModule(bins, ["action_value"], ["action_value", "action"])
    (network,) = readouts(specs, sizes={"action_value": size}, **pcl_paper_network(context))
    policy = TensorDictSequential(network, greedy).to(context.device)
    loss = kind(policy, double_dqn=options.double, action_space="categorical")
    # The estimator wants the name of some output, though the subclasses hand it their own next values.
    loss.set_keys(value=policy.out_keys[-1])
    loss.make_value_estimator(gamma=options.gamma, device=context.device)
    settings = {
        "loss": loss,
        "policy": policy,
        "target_updater": target_updater(loss, options.target_rate),
        "target_period": options.target_period,
        "max_grad_norm": options.max_grad_norm,
    }
    if kind is EpisodeDQNLoss:
        optimizer = pcl_paper_optimizer(context, loss, policy)
        return Agent(optimizer=optimizer, samples="paths", loss_scale=1 / options.batch_size, **settings)

    def critic(rows: TensorDictBase) -> Tensor:
        if isinstance(loss, BinnedDQNLoss):
            return loss.stored_values(rows).mean(-1)
        return chosen(network(rows)["action_value"], rows["action"])

    return Agent(optimizer=adam(loss.parameters(), options.learning_rate), critic=critic, **settings)
