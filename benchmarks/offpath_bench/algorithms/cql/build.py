"""Conservative Q-learning (Kumar et al. 2020): CQL(H) on SAC, with a fixed weight."""

import math

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torchrl.objectives import CQLLoss

from offpath.modules.layers import ActionRange, FeatureMLP
from offpath.modules.networks import action_network
from offpath.modules.specs import action_bounds, read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import adam, first_critic, target_updater
from offpath_bench.algorithms.cql.spec import CQLOptions


class GaussianParameters(nn.Module):
    """Splits the actor's output into a mean and a log deviation, limited as in the authors' code."""

    def forward(self, output: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_scale = output.chunk(2, dim=-1)
        return loc, log_scale.clamp(-5, 2)


class SeededCQLLoss(CQLLoss):
    """TorchRL's networks, targets and entropy tuning, with every action drawn from the batch's noise.

    Each of TorchRL's terms would draw its own, and not from the seed's generator. Its `forward` also adds a
    cloning term, which the authors use only to warm up. Densities are those of actions scaled to ±1.
    """

    actions: ActionRange

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        following = batch["next"]
        # Of each state's draws, the first is for SAC's terms and the others are for the penalty.
        drawn, log_prob = self._draw(batch, batch["policy_noise"])
        with torch.no_grad():
            next_drawn, next_log_prob = self._draw(following, batch["next_policy_noise"])
            next_value = self._values(following, next_drawn[0], self.target_qvalue_network_params).amin(0)
            target = self.value_estimator.value_estimate(batch, next_value=next_value[..., None])[..., 0]
            uniform = torch.erf(batch["uniform_noise"].movedim(-2, 0) / math.sqrt(2))
            flat = torch.full_like(log_prob[1:], -uniform.shape[-1] * math.log(2))
            tried = torch.cat([batch["action"][None], drawn[1:], next_drawn[1:], self.actions(uniform)])
            log_density = torch.cat([log_prob[1:], next_log_prob[1:], flat])
        values = self._values(batch.expand(len(tried), *batch.shape), tried, self.qvalue_network_params)
        stored = values[:, 0]
        gap = (values[:, 1:] - log_density).logsumexp(1) - stored
        own_value = self._values(batch, drawn[0], self._cached_detach_qvalue_params).amin(0)
        return TensorDict(
            loss_qvalue=(stored - target).square().sum(0).mean(),
            loss_cql=self.min_q_weight * gap.sum(0).mean(),
            loss_actor=(self._alpha * log_prob[0] - own_value).mean(),
            loss_alpha=self.alpha_loss({self.tensor_keys.log_prob: log_prob[0]})[0],
            alpha=self._alpha,
            entropy=-log_prob[0].detach().mean(),
            pred_value=stored.detach().mean(),
        )

    def _draw(self, rows: TensorDictBase, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions in the env's units and their log densities, with a first dimension over the draws."""
        gaussian, noise = self.actor_network(rows.select(*self.actor_network.in_keys)), noise.movedim(-2, 0)
        raw = gaussian["loc"] + gaussian["log_scale"].exp() * noise
        log_normal = -(noise.square() + math.log(2 * math.pi)) / 2 - gaussian["log_scale"]
        # log(1 - tanh²), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
        return self.actions(raw.tanh()), (log_normal - log_slope).sum(-1)

    def _values(self, rows: TensorDictBase, action: Tensor, params: TensorDictBase) -> Tensor:
        """With a first dimension over the critics."""
        rows = rows.select(*self.qvalue_network.in_keys, strict=False).set("action", action)
        return self._vmap_qvalue_networkN0(rows, params)["state_action_value"].squeeze(-1)


def build(context: Context[CQLOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    actions, count = ActionRange(*action_bounds(specs.action_spec)), options.num_candidates
    size = len(actions.center)
    network = FeatureMLP(specs.features, options.hidden, 2 * size, after=[GaussianParameters()])
    actor = TensorDictModule(network, specs.observation_keys, ["loc", "log_scale"])
    squash = TensorDictModule(nn.Sequential(nn.Tanh(), actions), ["loc"], ["action"])
    policy = TensorDictSequential(actor, squash).to(context.device)
    critics = [action_network(specs, options.hidden, 1, "state_action_value") for _ in range(2)]
    loss = SeededCQLLoss(
        actor,
        [critic.to(context.device) for critic in critics],
        target_entropy=-float(size),
        min_q_weight=options.conservative_weight,
        deactivate_vmap=context.device.type == "cpu",
    )
    loss.actions = actions
    loss.make_value_estimator(gamma=options.gamma, device=context.device)
    groups = [
        {"params": loss.qvalue_network_params.parameters()},
        {"params": [*actor.parameters(), loss.log_alpha], "lr": options.actor_learning_rate},
    ]
    return Agent(
        loss=loss,
        policy=policy,
        optimizer=adam(groups, options.learning_rate),
        target_updater=target_updater(loss, options.target_rate),
        critic=first_critic(loss),
        noise={
            "policy_noise": (1 + count, size),
            "next_policy_noise": (1 + count, size),
            "uniform_noise": (count, size),
        },
    )
