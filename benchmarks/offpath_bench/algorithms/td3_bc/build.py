"""TD3+BC (Fujimoto and Gu 2021)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.objectives import TD3BCLoss

from offpath.modules.layers import ActionRange, FeatureMLP
from offpath.modules.specs import action_bounds, read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import adam, first_critic, target_updater
from offpath_bench.algorithms.td3_bc.spec import TD3BCOptions


class UnitTD3BCLoss(TD3BCLoss):
    """On actions scaled to ±1, for which the paper's noise and α are meant.

    TorchRL's loss would draw the target's noise itself, and not from the seed's generator. So its own is
    off, and the actor adds "smoothing" instead, which is 0 but at the next state.
    """

    actions: ActionRange
    noise_scale: float
    noise_limit: float

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        noise = (self.noise_scale * batch["target_noise"]).clamp(-self.noise_limit, self.noise_limit)
        smoothing = {"smoothing": torch.zeros_like(noise), ("next", "smoothing"): noise}
        return super().forward(self.scaled(batch).update(smoothing))

    def scaled(self, rows: TensorDictBase) -> TensorDictBase:
        return rows.copy().set("action", self.actions.normalize(rows["action"]))


def build(context: Context[TD3BCOptions]) -> Agent:
    return td3_agent(context, partial(UnitTD3BCLoss, alpha=context.options.alpha))


def td3_agent(
    context: Context[Any], make_loss: Callable[..., UnitTD3BCLoss], *, layer_norm: bool = False
) -> Agent:
    """A deterministic actor and two critics, with delayed targets. `layer_norm` is for the critics."""
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    actions, keys = ActionRange(*action_bounds(specs.action_spec)), specs.observation_keys
    size = len(actions.center)
    actor = TensorDictModule(
        FeatureMLP(specs.features, options.hidden, size, after=[nn.Tanh()]), keys, ["action"]
    )
    policy = TensorDictSequential(actor, TensorDictModule(actions, ["action"], ["action"])).to(context.device)
    networks = [FeatureMLP(specs.features, options.hidden, 1, extra_inputs=size) for _ in range(2)]
    for network in networks if layer_norm else ():
        network.add_layer_norm()
    critics = [
        TensorDictModule(network, [*keys, "action"], ["state_action_value"]).to(context.device)
        for network in networks
    ]
    loss = make_loss(
        TensorDictSequential(actor, TensorDictModule(torch.add, ["action", "smoothing"], ["action"])),
        critics,
        bounds=(-1.0, 1.0),
        policy_noise=0.0,
        loss_function="l2",
        deactivate_vmap=context.device.type == "cpu",
    )
    loss.actions, loss.noise_scale, loss.noise_limit = actions, options.policy_noise, options.noise_clip
    loss.make_value_estimator(gamma=options.gamma, device=context.device)
    return Agent(
        loss=loss,
        policy=policy,
        optimizer=adam(loss.parameters(), options.learning_rate),
        target_updater=target_updater(loss, options.target_rate),
        critic=lambda rows: first_critic(loss)(loss.scaled(rows)),
        noise={"target_noise": (size,)},
        actor_period=options.policy_delay,
        target_period=options.policy_delay,
    )
