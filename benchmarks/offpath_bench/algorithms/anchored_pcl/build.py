"""PCL held to a fixed batch: our own method, which docs/anchored_pcl.md describes."""

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import nn

from offpath import AnchoredPCLLoss, PCLLoss
from offpath.estimators.base import using
from offpath.modules.anchored import anchored_networks
from offpath.modules.specs import read_specs
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.anchored_pcl.spec import AnchoredPCLOptions
from offpath_bench.algorithms.builders import Annealing, adam, target_updater


class RewardUnitsLoss(nn.Module):
    """The first form, whose coefficients are in the reward's units and whose anchor counts each step once."""

    def __init__(self, pcl: PCLLoss, behaviour: TensorDictModuleBase, anchor_coeff: float) -> None:
        super().__init__()
        self.pcl, self.behaviour, self.anchor_coeff = pcl, behaviour, anchor_coeff

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        with using(self.pcl.actor_network_params, self.pcl.actor_network):
            own, cloned = (
                policy.get_dist(batch.select(*policy.in_keys)).log_prob(batch["action"]).mean()
                for policy in (self.pcl.actor_network, self.behaviour)
            )
        terms = {"loss_anchor": -self.anchor_coeff * own, "loss_behaviour": -cloned}
        # An estimate of KL(behaviour ‖ π), which V collects as a bonus.
        return self.pcl(batch).update(terms).set("drift", (cloned - own).detach())


def build(context: Context[AnchoredPCLOptions]) -> Agent:
    options, specs = context.options, read_specs(context.observation_spec, context.action_spec)
    actor, value, behaviour = anchored_networks(
        specs, options.hidden, offset=options.offset, layer_norm=options.layer_norm
    )
    settings = options.model_dump(include={"prior_coeff", "path_length", "clip_residual"})
    pcl: PCLLoss | AnchoredPCLLoss
    loss: nn.Module
    if options.scale_free:
        loss = pcl = AnchoredPCLLoss(actor, value, behaviour, anchor_coeff=options.anchor_coeff, **settings)
    else:
        pcl = PCLLoss(actor, value, prior_network=behaviour, temperature=0.0, delay_value=True, **settings)
        loss = RewardUnitsLoss(pcl, behaviour, options.anchor_coeff)
    pcl.make_value_estimator(gamma=options.gamma)
    loss.to(context.device)
    groups = pcl.parameter_groups() if isinstance(pcl, AnchoredPCLLoss) else [{"params": loss.parameters()}]
    groups[0]["weight_decay"] = options.weight_decay
    optimizer = adam(groups, options.learning_rate, decoupled_weight_decay=True)
    return Agent(
        loss=loss,
        policy=pcl.policy(),
        optimizer=optimizer,
        scheduler=Annealing(optimizer, context.updates, len(groups)),
        target_updater=target_updater(pcl, options.target_rate),
        samples="paths",
    )
