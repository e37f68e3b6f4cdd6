"""Anchored PCL, which is Offpath's own method: PCL held to a fixed batch."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor
from torchrl.data import TensorSpec

from offpath._settings import POSITIVE, RULES, Rule, checked
from offpath.data.entries import as_batch, unique
from offpath.estimators import Estimators
from offpath.estimators.base import using
from offpath.estimators.path_batch import PathBatch
from offpath.estimators.path_reader import PathReader
from offpath.functional import path_returns, pcl_losses
from offpath.modules.anchored import anchored_networks
from offpath.modules.encoders import GivenEncoder
from offpath.modules.specs import read_specs
from offpath.objectives.base import Loss, Terms
from offpath.objectives.path_terms import ESTIMATOR_SETTINGS, path_lengths, with_metrics
from offpath.objectives.pcl import PCLLoss, check_networks
from offpath.objectives.reduction import Reduction, weight_keys

# V's unit, in typical rewards. A network is slow to grow its output to the hundred rewards that V may sum.
VALUE_UNIT = 10.0
# In V's unit. It stands in where all of a batch's paths have the same advantage.
LEAST_SPREAD = 1e-6
OUT_KEYS = ("loss_actor", "loss_value", "loss_behaviour", "spread", "pred_value", "drift", "path_length")
NO_ENTROPY: Rule = ("0, since Anchored PCL has no entropy bonus", lambda x: x == 0)


class AnchoredPCLLoss(Loss):
    """PCL with a model β of the behaviour as its prior, and an anchor to the stored actions.

        A = -V(s_t) + γ^n V′(s_{t+n}) + Σ_{j<n} γ^j r_{t+j}
        C = A / u - λ Σ_{j<n} γ^j (log π - log β)_{t+j}

    The spread u is the mean absolute deviation of A in the batch, and V′ is a lagged copy of V. The policy
    ascends (C + κ) Σ_j γ^j log π with C held constant, V descends C², and β is fitted by maximum
    likelihood. Multiplying every reward by a positive number changes no gradient.

    With the networks of `from_specs`, give the optimiser `parameter_groups()`. The value estimator only holds
    γ and the paths' settings: its own targets do not know of `value_unit`.

    Args:
        actor_network: π; a module with `get_dist`, such as a `ProbabilisticActor`.
        value_network: V, which writes "state_value" in units of `value_unit`.
        behaviour_network: β; a module with `get_dist`. If π runs it too, π must detach its outputs.
        prior_coeff: λ. Schedulable.
        anchor_coeff: κ. Schedulable.
        path_length: the most steps in a path.
        delay_value: take V′ from a lagged copy, which needs a target updater. Otherwise V′ is V, and takes
            a gradient too.
        clip_residual: clip C to ± this in the gradient.
        value_unit: by default, ten times the root mean square reward of the first batch in training mode that
            has any.
        time_dim: by default the dimension named "time", or else the last.
        compare_observations: also cut where the next observation differs from the following row's.
        reduction: "mean", "sum", or "none" for one entry a step.
        use_prioritized_weights: weight steps by "priority_weight" where the batch has it.
        check_actions: refuse stored actions that π or β cannot draw, in eager code.

    Examples:
        >>> from torchrl.objectives import SoftUpdate
        >>> from offpath.envs import Copy
        >>> env = Copy(batch_size=4)
        >>> loss = AnchoredPCLLoss.from_specs(env.observation_spec, env.action_spec)
        >>> updater, optimizer = SoftUpdate(loss, tau=0.02), torch.optim.AdamW(loss.parameter_groups())
        >>> out = loss(env.rollout(20, break_when_any_done=False))
        >>> (out["loss_actor"] + out["loss_value"] + out["loss_behaviour"]).backward()
    """

    _AcceptedKeys = PCLLoss._AcceptedKeys
    default_keys = _AcceptedKeys
    tensor_keys: PCLLoss._AcceptedKeys
    default_value_estimator = Estimators.SOFT_PATH
    _estimators = (Estimators.SOFT_PATH,)
    _estimator_settings = ESTIMATOR_SETTINGS
    _schedulable_buffers = frozenset({"temperature", "prior_coeff", "anchor_coeff"})

    actor_network: TensorDictModuleBase
    value_network: TensorDictModuleBase
    behaviour_network: TensorDictModuleBase
    actor_network_params: TensorDictParams
    value_network_params: TensorDictParams
    behaviour_network_params: TensorDictParams
    target_actor_network_params: TensorDictParams
    target_value_network_params: TensorDictParams
    target_behaviour_network_params: TensorDictParams
    value_unit: Tensor
    sequence_model = False
    optional_observations: Sequence[NestedKey] = ()

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        value_network: TensorDictModuleBase,
        behaviour_network: TensorDictModuleBase,
        *,
        prior_coeff: float = 1.0,
        anchor_coeff: float = 0.05,
        path_length: int = 3,
        delay_value: bool = True,
        clip_residual: float | None = 10.0,
        value_unit: float | None = None,
        time_dim: int | None = None,
        compare_observations: bool = True,
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
        check_actions: bool = True,
    ) -> None:
        super().__init__(value_network, reduction, use_prioritized_weights)
        self._add_network(actor_network, "actor_network")
        self._add_network(value_network, "value_network", target=delay_value)
        self._add_network(behaviour_network, "behaviour_network")
        check_networks(actor_network, value_network, behaviour_network=behaviour_network)
        self._add_coefficient("temperature", 0.0)
        self._add_coefficient("prior_coeff", prior_coeff)
        self._add_coefficient("anchor_coeff", anchor_coeff)
        self._given_unit = 0.0 if value_unit is None else checked("value_unit", value_unit, POSITIVE)
        # Not a scalar, since it belongs with the weights and not with the settings.
        self.register_buffer("value_unit", self._zero.new_full((1,), self._given_unit))
        self.path_length, self.clip_residual, self.time_dim = path_length, clip_residual, time_dim
        self.delay_value = delay_value
        self.compare_observations, self.check_actions = compare_observations, check_actions
        self.out_keys = list(OUT_KEYS)
        self.make_value_estimator()

    @classmethod
    def from_specs(
        cls,
        observation_spec: TensorSpec,
        action_spec: TensorSpec,
        *,
        hidden: Sequence[int] | None = None,
        encoder: GivenEncoder = None,
        **options: Any,
    ) -> Self:
        """The loss with default networks for an env's specs. `options` go to the constructor.

        These are three ReLU networks with layers of `hidden` units, by default (256, 256): β, V with layer
        normalisation, and an offset that π adds to β's logits or, in β's deviations, to its mean. For
        images each has a `ConvNet` of its own, or a copy of `encoder`.
        """
        specs = read_specs(observation_spec, action_spec)
        loss = cls(*anchored_networks(specs, hidden, encoder), **options)
        loss.set_keys(action=specs.action_key)
        return loss

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For Adam or AdamW: π's own weights with a decoupled decay of 1, and then the others with none.

        Without that decay π fits the noise in the advantages, and V collects the drift as a bonus.
        """
        others = {*self.value_network.parameters(), *self.behaviour_network.parameters()}
        weights = [each for each in self.parameters() if each.requires_grad]
        own = [each for each in weights if each not in others]
        return [
            {"params": own, "weight_decay": 1.0, "decoupled_weight_decay": True},
            {"params": [each for each in weights if each in others], "weight_decay": 0.0},
        ]

    def reset_parameters_recursive(self) -> None:
        super().reset_parameters_recursive()
        self.value_unit.fill_(self._given_unit)

    @property
    def in_keys(self) -> list[NestedKey]:
        return unique([*self._reader().in_keys, *weight_keys(self)])

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The three terms, then detached metrics. Writes each step's priority to `tensordict`."""
        return self._output(tensordict, self._terms(tensordict))

    def actor_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The policy's term and the metrics. `forward` gives all terms for the price of one."""
        return with_metrics(self._terms(tensordict), "loss_actor")

    def value_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The value's term and the metrics."""
        return with_metrics(self._terms(tensordict), "loss_value")

    def behaviour_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """β's term and the metrics."""
        return with_metrics(self._terms(tensordict), "loss_behaviour")

    def _terms(self, tensordict: TensorDictBase) -> Terms:
        batch = as_batch(tensordict, self.tensor_keys.reward)
        paths = self._reader().read(batch, self.time_dim)
        restore = paths.restore
        reduce = Reduction.of(self, batch, restore(paths.starts))
        with using(self.actor_network_params, self.actor_network):
            own, _ = paths.log_prob(self.actor_network, self.tensor_keys.action)
        with using(self.behaviour_network_params, self.behaviour_network):
            cloned, _ = paths.log_prob(self.behaviour_network, self.tensor_keys.action)
        value, end_value = self._values(paths)
        unit = self._unit(reduce.metric(restore(paths.reward.to(value.dtype)).square()).sqrt())

        def along(steps: Tensor, end: Tensor | None = None) -> Tensor:
            end = torch.zeros_like(steps) if end is None else end
            return path_returns(steps, end, paths.continues, self.gamma, self.path_length)

        advantage = restore(along(paths.reward.to(value.dtype) / unit, end_value) - value)
        spread = reduce.metric((advantage - reduce.metric(advantage)).abs()).clamp_min(LEAST_SPREAD)
        log_ratio = (own - cloned).detach()
        residual = reduce.each(advantage / spread - self.prior_coeff * restore(along(log_ratio)))
        path_log_prob = restore(along(own))
        of_actor, of_value = pcl_losses(residual, path_log_prob, self.clip_residual)
        return {
            "loss_actor": reduce.term(of_actor - self.anchor_coeff * path_log_prob),
            # The factor leaves V the gradient of a residual in its own unit, which shrinks as it is fitted.
            "loss_value": reduce.term(spread.square() * of_value),
            "loss_behaviour": reduce.term(-restore(cloned)),
            "spread": unit * spread,
            "pred_value": unit * reduce.metric(restore(value)),
            # An estimate of KL(β ‖ π), which V collects as a bonus.
            "drift": -reduce.metric(restore(log_ratio)),
            "path_length": reduce.metric(path_lengths(paths, self.path_length, value)),
            # In V's unit, so that priorities from different batches compare.
            "td_error": (spread * residual).detach().square(),
        }

    def _values(self, paths: PathBatch) -> tuple[Tensor, Tensor]:
        """V before each step, and V′ after it."""
        network, key = self.value_network, self.tensor_keys.value
        with using(self.value_network_params, network):
            outputs = paths.run(network)
            if not self.delay_value:
                return paths.values(network, key, outputs)
        value = paths.at_steps(outputs, key)
        with torch.no_grad(), using(self.target_value_network_params, network):
            return value, paths.values(network, key, paths.run(network))[1]

    def _unit(self, typical_reward: Tensor) -> Tensor:
        """It is set once. Until then every reward has been 0, and any unit serves."""
        guess = VALUE_UNIT * typical_reward
        # A batch with an infinite reward can be skipped, but its unit would silence every later reward.
        unit = self.value_unit[0].where(self.value_unit[0] > 0, guess.where(guess.isfinite(), 0))
        if self.training and not self._given_unit:
            self.value_unit.copy_(unit)
        return unit.where(unit > 0, 1)

    def _rule(self, name: str) -> Rule:
        return NO_ENTROPY if name == "temperature" else RULES[name]

    def _reader(self) -> PathReader:
        return PathReader.of(self, [self.actor_network, self.value_network, self.behaviour_network])
