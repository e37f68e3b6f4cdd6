"""Batch-Constrained Q-learning for continuous actions."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import Bounded, TensorSpec
from torchrl.objectives import ValueEstimators

from offpath._settings import checked
from offpath._torchrl import vmap_over_params
from offpath.data.entries import per_step
from offpath.estimators import BatchConstrainedEstimator, Estimators
from offpath.estimators.base import using, using_each
from offpath.estimators.batch_constrained import MIN_Q_WEIGHT, NUM_CANDIDATES
from offpath.functional import candidate_value, gaussian_kl
from offpath.modules import ConditionalVAE
from offpath.modules.bcq_policy import BCQPolicy, Proposal, repeat_rows
from offpath.modules.networks import action_network, action_vae
from offpath.modules.scoring import stored_action
from offpath.modules.specs import action_bounds, read_specs, single_action
from offpath.modules.wiring import observation_keys
from offpath.objectives.base import Terms
from offpath.objectives.transitions import TransitionLoss, Transitions


class BCQLoss(TransitionLoss):
    """Batch-Constrained Q-learning (Fujimoto et al. 2019).

    `loss_vae` trains the VAE, `loss_qvalue` the critics and `loss_actor` the perturbation, each no other
    network, so one optimiser on their sum is correct. The target networks need `SoftUpdate`.

    Args:
        vae_network: a `ConditionalVAE`.
        perturbation_network: reads observations and the action. Its last out key is a raw shift of the
            action's shape, which the loss limits.
        qvalue_network: a critic that writes "state_action_value", or a list of them. Their weights are
            copied into `qvalue_network_params`; further copies of a single critic are initialised afresh.
        action_spec: a `Bounded` spec. Or give `bounds`, a pair of the lowest and the highest action.
        num_candidates: n, the actions drawn for each target and, by default, by the policy.
        min_q_weight: λ, the weight of the lower critic in the target. Schedulable by assignment.
        max_perturbation: Φ, the largest shift, in half ranges of the action.
        kl_coeff: the weight of the VAE's KL term, averaged over the latent. Schedulable.
        num_qvalue_nets: the number of critics; by default 2, or the length of the list.
        delay_actor, delay_qvalue: whether the perturbation and the critics have target copies.
        separate_losses: the critics use, and do not train, layers shared with the other networks.
        check_actions: refuse stored actions outside the bounds, in eager code.
        loss_function: the critics' "l2", "l1" or "smooth_l1".
        deactivate_vmap: loop over the critics, for layers that `torch.vmap` cannot batch. By default it
            loops on a CPU, where that is faster.
        reduction: "mean", "sum", or "none" for one entry a step.
        use_prioritized_weights: weight steps by "priority_weight" where the batch has it.

    Examples:
        >>> from torchrl.data import Unbounded
        >>> from torchrl.objectives import SoftUpdate
        >>> loss = BCQLoss.from_specs(Unbounded(3), Bounded(-2, 2, (1,)), hidden=(32, 32))
        >>> updater = SoftUpdate(loss, tau=0.005)
        >>> out = loss(TensorDict(
        ...     observation=torch.randn(8, 3), action=torch.rand(8, 1), batch_size=8,
        ...     next=dict(observation=torch.randn(8, 3), reward=torch.ones(8, 1), done=torch.zeros(8, 1)),
        ... ))
        >>> (out["loss_vae"] + out["loss_qvalue"] + out["loss_actor"]).backward()
    """

    @dataclass
    class _AcceptedKeys:
        action: NestedKey = "action"
        state_action_value: NestedKey = "state_action_value"
        reward: NestedKey = "reward"
        done: NestedKey = "done"
        terminated: NestedKey = "terminated"
        priority: NestedKey = "td_error"
        priority_weight: NestedKey = "priority_weight"
        vae_noise: NestedKey = "vae_noise"
        actor_noise: NestedKey = "actor_noise"
        target_noise: NestedKey = "target_noise"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys
    default_value_estimator = Estimators.BATCH_CONSTRAINED
    _estimators = (Estimators.BATCH_CONSTRAINED, ValueEstimators.TD0)
    _estimator_settings = ("num_candidates", "min_q_weight", "max_perturbation")
    _schedulable_buffers = frozenset({"min_q_weight", "kl_coeff"})

    vae_network: ConditionalVAE
    perturbation_network: TensorDictModuleBase
    qvalue_network: TensorDictModuleBase
    vae_network_params: TensorDictParams
    perturbation_network_params: TensorDictParams
    qvalue_network_params: TensorDictParams
    target_vae_network_params: TensorDictParams
    target_perturbation_network_params: TensorDictParams
    target_qvalue_network_params: TensorDictParams
    actor_network: BCQPolicy

    def __init__(
        self,
        vae_network: ConditionalVAE,
        perturbation_network: TensorDictModuleBase,
        qvalue_network: TensorDictModuleBase | Sequence[TensorDictModuleBase],
        *,
        action_spec: TensorSpec | None = None,
        bounds: tuple[Any, Any] | None = None,
        num_candidates: int = NUM_CANDIDATES,
        min_q_weight: float = MIN_Q_WEIGHT,
        max_perturbation: float = 0.05,
        kl_coeff: float = 0.5,
        num_qvalue_nets: int | None = None,
        delay_actor: bool = True,
        delay_qvalue: bool = True,
        separate_losses: bool = False,
        check_actions: bool = True,
        loss_function: str = "l2",
        deactivate_vmap: bool | None = None,
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
    ) -> None:
        if not isinstance(vae_network, ConditionalVAE):
            raise TypeError(
                f"vae_network must be a ConditionalVAE, got {type(vae_network).__name__}; "
                "wrap your own as ConditionalVAE(encoder, decoder, latent_dim=...)"
            )
        super().__init__(vae_network, loss_function, reduction, use_prioritized_weights)
        critics = _ensemble(qvalue_network, num_qvalue_nets)
        self._add_network(vae_network, "vae_network")
        self._add_network(perturbation_network, "perturbation_network", target=delay_actor)
        self._add_network(critics, "qvalue_network", target=delay_qvalue, copies=len(critics))
        self._refuse_recurrent()
        for name in ("perturbation_network", "qvalue_network"):
            if vae_network.action_key not in getattr(self, name).in_keys:
                raise ValueError(
                    f"{name} must read the action that the VAE writes, {vae_network.action_key!r}"
                )
        self._borrowed = self._find_shared_layers(critics[0]) if separate_losses else {}
        self._add_coefficient("min_q_weight", min_q_weight)
        self._add_coefficient("kl_coeff", kl_coeff)
        self.num_candidates = num_candidates
        self.max_perturbation = max_perturbation
        self.check_actions = check_actions
        self.deactivate_vmap = deactivate_vmap
        low, high = (bound.to(self._zero) for bound in _bounds(action_spec, bounds))
        self.register_buffer("low", low)
        self.register_buffer("high", high)
        proposal = Proposal(vae_network, perturbation_network, low, high, max_perturbation)
        # Unregistered, since it only wraps the networks. `_bind` points its critic at the trained weights.
        self.__dict__["actor_network"] = BCQPolicy(proposal, deepcopy(critics[0]), num_candidates)
        self.out_keys = [
            *("loss_vae", "loss_qvalue", "loss_actor"),
            *("reconstruction_error", "kl", "pred_value", "target_value", "candidate_spread"),
        ]
        self.make_value_estimator()

    @classmethod
    def from_specs(
        cls,
        observation_spec: TensorSpec,
        action_spec: TensorSpec,
        *,
        hidden: Sequence[int] | None = None,
        latent_dim: int | None = None,
        latent_clip: float = 0.5,
        **options: Any,
    ) -> Self:
        """The loss with the paper's networks for an env's specs. `options` go to the constructor.

        `hidden` sizes every network; by default the VAE is (750, 750) and the others are (400, 300).
        """
        specs = read_specs(observation_spec, action_spec)
        vae = action_vae(specs, (750, 750) if hidden is None else hidden, latent_dim, latent_clip)
        hidden = (400, 300) if hidden is None else hidden
        perturbation = action_network(specs, hidden, specs.action_spec.shape[-1], "shift")
        critic = action_network(specs, hidden, 1, "state_action_value")
        loss = cls(vae, perturbation, critic, action_spec=specs.action_spec, **options)
        loss.set_keys(action=specs.action_key)
        return loss

    def policy(self, num_candidates: int | None = None) -> BCQPolicy:
        """A module that writes the best of its candidates under the first critic, from live parameters."""
        if num_candidates is None:
            return self.actor_network
        own = self.actor_network
        return BCQPolicy(own.proposal, own.critic, num_candidates, own.value_key)

    def vae_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The VAE's term and its metrics."""
        return self._vae_term(self._read(tensordict))

    def qvalue_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The critics' term, with its metrics and "td_error"."""
        return self._qvalue_term(self._read(tensordict))

    def actor_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The perturbation's term, which has no metrics."""
        return self._actor_term(self._read(tensordict)), {}

    def __getstate__(self) -> dict[str, Any]:
        # A closure cannot be pickled. `_bind` makes it again.
        return {name: value for name, value in super().__getstate__().items() if name != "_all_critics"}

    def _terms(self, batch: TensorDictBase) -> Terms:
        transitions = self._read(batch)
        loss_vae, vae_metrics = self._vae_term(transitions)
        loss_qvalue, qvalue_metrics = self._qvalue_term(transitions)
        losses = {
            "loss_vae": loss_vae,
            "loss_qvalue": loss_qvalue,
            "loss_actor": self._actor_term(transitions),
        }
        return losses | vae_metrics | qvalue_metrics

    def _vae_term(self, batch: Transitions) -> tuple[Tensor, Terms]:
        action = batch.rows.get(self.tensor_keys.action)
        noise = self._noise(batch, self.tensor_keys.vae_noise)
        with using(self.vae_network_params, self.vae_network):
            decoded, loc, scale = self.vae_network.reconstruct(batch.observations, action, noise)
        # In half ranges, so that the action's units do not set the balance between the two parts.
        error = ((decoded - action) / ((self.high - self.low) / 2)).square().mean(-1)
        kl = gaussian_kl(loc, scale).mean(-1)
        metrics = {
            "reconstruction_error": self._metric(error, batch.counted),
            "kl": self._metric(kl, batch.counted),
        }
        return self._reduced(error + self.kl_coeff * kl, batch.counted, batch.weights), metrics

    def _qvalue_term(self, batch: Transitions) -> tuple[Tensor, Terms]:
        action_key, shape = self.vae_network.action_key, (*batch.rows.shape, self.num_candidates)
        with torch.no_grad():
            candidates = self._propose(
                repeat_rows(batch.following, self.num_candidates),
                self._noise(batch, self.tensor_keys.target_noise, self.num_candidates).flatten(0, -2),
                self.target_perturbation_network_params,
            )
            next_value = self._qvalues(candidates, self._critic_params("target_")).T.reshape(*shape, -1)
            if isinstance(estimator := self.value_estimator, BatchConstrainedEstimator):
                target = estimator.value_estimate(batch.rows, next_value=next_value).squeeze(-1)
            else:
                target = self._target(batch.rows, candidate_value(next_value, self.min_q_weight)[..., None])
            actions = candidates.get(action_key).reshape(*shape, -1) / ((self.high - self.low) / 2)
            # After a terminal step the next observation, and so its candidates, may be NaN.
            spread = (actions - actions.mean(-2, keepdim=True)).square().mean((-2, -1)).sqrt().nan_to_num()
        stored = batch.observations.copy().set(action_key, batch.rows.get(self.tensor_keys.action))
        loss, metrics = self._regression(batch, self._qvalues(stored, self._critic_params()), target)
        return loss, metrics | {"candidate_spread": self._metric(spread, batch.counted)}

    def _actor_term(self, batch: Transitions) -> Tensor:
        noise = self._noise(batch, self.tensor_keys.actor_noise)
        proposed = self._propose(batch.observations.copy(), noise, self.perturbation_network_params)
        first_critic = next(using_each(self._critic_params(), self.qvalue_network, detach=True))
        return self._reduced(-self._qvalue(proposed, first_critic), batch.counted, batch.weights)

    def _read(self, batch: TensorDictBase) -> Transitions:
        transitions, key = super()._read(batch), self.tensor_keys.action
        rows = transitions.rows
        action = stored_action(rows, key, [(*rows.shape, len(self.low))]).to(self.low.dtype)
        if self.check_actions and transitions.guard is not None:
            transitions.guard.bounds(key, action, self.low, self.high)
        rows.set(key, action)
        return transitions

    def _noise(self, batch: Transitions, key: NestedKey, *draws: int) -> Tensor:
        return self.actor_network.proposal.noise(batch.rows, key, *draws)

    def _propose(self, rows: TensorDictBase, noise: Tensor, params: TensorDictBase) -> TensorDictBase:
        with using(self.vae_network_params, self.vae_network), using(params, self.perturbation_network):
            return self.actor_network.proposal(rows, noise)

    def _qvalues(self, rows: TensorDictBase, params: TensorDictBase) -> Tensor:
        """Each critic's values, as [critics, *batch]."""
        network = self.qvalue_network
        # TorchRL's own loop edits a global registry, so that compiled code is compiled anew in each call.
        if self.low.is_cpu if self.deactivate_vmap is None else self.deactivate_vmap:
            return torch.stack([self._qvalue(rows, critic) for critic in using_each(params, network)])
        values = self._all_critics(rows.select(*network.in_keys), params)
        return per_step(values, self.tensor_keys.state_action_value)

    def _qvalue(self, rows: TensorDictBase, critic: AbstractContextManager[Any]) -> Tensor:
        network = self.qvalue_network
        with critic:
            return per_step(network(rows.select(*network.in_keys)), self.tensor_keys.state_action_value)

    def _critic_params(self, prefix: str = "") -> TensorDictBase:
        params = getattr(self, f"{prefix}qvalue_network_params")
        if self._borrowed:
            params = params.exclude(*self._borrowed)
            for key, (owner, owner_key) in self._borrowed.items():
                weight = getattr(self, f"{prefix}{owner}_params").get(owner_key).detach()
                params.set(key, weight.expand(*params.shape, *weight.shape))
        return params

    def _find_shared_layers(self, critic: TensorDictModuleBase) -> dict[NestedKey, tuple[str, NestedKey]]:
        """For each weight of the critic that another network has too: that network, and its key there."""
        owners = {
            weight: (name, key)
            for name in ("vae_network", "perturbation_network")
            for key, weight in getattr(self, f"{name}_params").items(True, True)
        }
        weights = TensorDict.from_module(critic).items(True, True)
        return {key: owners[weight] for key, weight in weights if weight in owners}

    def _observation_keys(self) -> list[NestedKey]:
        return observation_keys(self._networks(), self.vae_network.action_key)

    def _noise_keys(self) -> Sequence[NestedKey]:
        return self.tensor_keys.vae_noise, self.tensor_keys.actor_noise, self.tensor_keys.target_noise

    def _estimator_keys(self) -> dict[str, NestedKey]:
        return super()._estimator_keys() | {"value": self.tensor_keys.state_action_value}

    def _make_vmap(self) -> None:
        self._all_critics = vmap_over_params(self.qvalue_network, (None, 0), randomness=self.vmap_randomness)

    def _bind(self) -> None:
        super()._bind()
        self._make_vmap()
        policy = self.actor_network
        policy.proposal.low, policy.proposal.high = self.low, self.high
        policy.proposal.max_perturbation = self.max_perturbation
        policy.value_key, policy.num_candidates = self.tensor_keys.state_action_value, self.num_candidates
        # Views of the first critic's slice, which follow every in-place update.
        views = self._critic_params().data[0].apply(_like_frozen, TensorDict.from_module(policy.critic))
        views.to_module(policy.critic, preserve_module_state=False)

    def _reset_network(self, name: str) -> None:
        if name != "qvalue_network":
            return super()._reset_network(name)
        for weights in self.qvalue_network_params.data.unbind(0):
            weights.update_(TensorDict.from_module(_fresh_copy(self.actor_network.critic)).data)


def _ensemble(qvalue_network: Any, count: int | None) -> list[TensorDictModuleBase]:
    if isinstance(qvalue_network, list | tuple | torch.nn.ModuleList):
        if not qvalue_network or count not in (None, len(qvalue_network)):
            raise ValueError(
                f"num_qvalue_nets is {count}, and qvalue_network holds {len(qvalue_network)} critics"
            )
        return list(qvalue_network)
    count = 2 if count is None else checked("num_qvalue_nets", count)
    return [qvalue_network, *(_fresh_copy(qvalue_network) for _ in range(count - 1))]


def _fresh_copy(network: TensorDictModuleBase) -> TensorDictModuleBase:
    """TorchRL would draw every copy's weights uniformly between each tensor's extremes."""
    if not isinstance(network, TensorDictModuleBase):
        raise TypeError(f"qvalue_network must be a TensorDictModule, got {type(network).__name__}")
    copy = deepcopy(network)
    copy.reset_parameters_recursive()
    return copy


def _like_frozen(view: Tensor, own: Tensor) -> Tensor:
    return torch.nn.Parameter(view, requires_grad=False) if isinstance(own, torch.nn.Parameter) else view


def _bounds(action_spec: TensorSpec | None, bounds: tuple[Any, Any] | None) -> tuple[Tensor, Tensor]:
    if (action_spec is None) == (bounds is None):
        raise ValueError("give either action_spec or bounds")
    if bounds is not None:
        low, high = torch.broadcast_tensors(
            *(torch.as_tensor(bound, dtype=torch.float64) for bound in bounds)
        )
        if low.ndim == 0:
            raise ValueError(
                "bounds must have one number for each dimension of the action, as ([-1, -1], [1, 1])"
            )
        action_spec = Bounded(low, high, dtype=torch.float64)
    return action_bounds(single_action(action_spec)[1])
