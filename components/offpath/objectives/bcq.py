"""Batch-Constrained Q-learning for continuous actions."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor
from torchrl.data import TensorSpec
from torchrl.objectives import ValueEstimators, distance_loss

from offpath._settings import one_of
from offpath._torchrl import vmap_over_params
from offpath.data.entries import per_step
from offpath.estimators import BatchConstrainedEstimator, Estimators
from offpath.estimators.base import using, using_each
from offpath.estimators.batch_constrained import MIN_Q_WEIGHT, NUM_CANDIDATES
from offpath.functional import candidate_value, gaussian_kl
from offpath.modules import ConditionalVAE
from offpath.modules.bcq_policy import BCQPolicy, Proposal, repeat_rows
from offpath.modules.encoders import GivenEncoder, encoded
from offpath.modules.ensemble import critic_list, follow_first, fresh_copy, shared_weights
from offpath.modules.networks import action_network, action_vae
from offpath.modules.scoring import stored_action
from offpath.modules.specs import given_bounds, read_specs
from offpath.modules.wiring import observation_keys_after
from offpath.objectives.base import Loss, Terms
from offpath.objectives.transitions import TransitionReader, Transitions, refuse_recurrent, td0_target


class BCQLoss(Loss):
    """Batch-Constrained Q-learning (Fujimoto et al. 2019).

    `loss_vae` trains the VAE, `loss_qvalue` the critics and `loss_actor` the perturbation, so one optimiser
    on their sum is correct. The target networks need `SoftUpdate`.

    Args:
        vae_network: a `ConditionalVAE`.
        perturbation_network: reads observations and the action. Its last out key is a raw shift of the
            action's shape, which the loss limits.
        qvalue_network: a critic that writes "state_action_value", or a list of them. Their weights are
            copied into `qvalue_network_params`; further copies of a single critic are initialised afresh.
        encoder_network: reads observations, and writes what the other three read. It runs once for each
            state, however many candidates there are. `loss_vae` and `loss_qvalue` both train it, and the
            target critics read a lagged copy.
        action_spec: a `Bounded` spec. Or give `bounds`, a pair of the lowest and the highest action.
        num_candidates: n, the actions drawn for each target and, by default, by the policy.
        min_q_weight: λ, the weight of the lower critic in the target. Schedulable by assignment.
        max_perturbation: Φ, the largest shift, in half ranges of the action.
        kl_coeff: the weight of the VAE's KL term, averaged over the latent. Schedulable.
        num_qvalue_nets: the number of critics; by default 2, or the length of the list.
        delay_actor, delay_qvalue: whether the perturbation and the critics have target copies.
        separate_losses: the critics use, and do not train, the encoder and any other shared layers.
        check_actions: refuse stored actions outside the bounds, in eager code.
        loss_function: the critics' "l2", "l1" or "smooth_l1".
        deactivate_vmap: loop over the critics, for layers that `torch.vmap` cannot batch. By default it
            loops on a CPU, where that is faster.
        reduction: "mean", "sum", or "none" for one entry a step.
        use_prioritized_weights: weight steps by "priority_weight" where the batch has it.

    Examples:
        >>> from torchrl.data import Bounded, Unbounded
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
    encoder_network: TensorDictModuleBase | None = None
    encoder_network_params: TensorDictParams
    target_encoder_network_params: TensorDictParams

    def __init__(
        self,
        vae_network: ConditionalVAE,
        perturbation_network: TensorDictModuleBase,
        qvalue_network: TensorDictModuleBase | Sequence[TensorDictModuleBase],
        *,
        encoder_network: TensorDictModuleBase | None = None,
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
        super().__init__(vae_network, reduction, use_prioritized_weights)
        critics = critic_list(qvalue_network, num_qvalue_nets)
        self._add_network(vae_network, "vae_network")
        self._add_network(perturbation_network, "perturbation_network", target=delay_actor)
        self._add_network(critics, "qvalue_network", target=delay_qvalue, copies=len(critics))
        if encoder_network is not None:
            self._add_network(encoder_network, "encoder_network", target=delay_qvalue)
        refuse_recurrent(**{name: getattr(self, name) for name in self._network_names})
        for name in ("perturbation_network", "qvalue_network"):
            if vae_network.action_key not in getattr(self, name).in_keys:
                raise ValueError(
                    f"{name} must read the action that the VAE writes, {vae_network.action_key!r}"
                )
        others = {name: getattr(self, f"{name}_params") for name in ("vae_network", "perturbation_network")}
        self._borrowed = shared_weights(critics[0], others) if separate_losses else {}
        self._add_coefficient("min_q_weight", min_q_weight)
        self._add_coefficient("kl_coeff", kl_coeff)
        self.num_candidates = num_candidates
        self.max_perturbation = max_perturbation
        self.check_actions, self.separate_losses = check_actions, separate_losses
        self.loss_function = one_of("loss_function", loss_function, "l2", "l1", "smooth_l1")
        self.deactivate_vmap = deactivate_vmap
        like = next(vae_network.parameters(), self._zero)
        low, high = (bound.to(like) for bound in given_bounds(action_spec, bounds))
        self.register_buffer("low", low)
        self.register_buffer("high", high)
        proposal = Proposal(vae_network, perturbation_network, low, high, max_perturbation)
        # Unregistered, since it only wraps the networks. `_bind` points its critic at the trained weights.
        self.__dict__["actor_network"] = BCQPolicy(
            proposal, deepcopy(critics[0]), num_candidates, encoder=encoder_network
        )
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
        encoder: GivenEncoder = None,
        **options: Any,
    ) -> Self:
        """The loss with the paper's networks for an env's specs. `options` go to the constructor.

        `hidden` sizes every network; by default the VAE is (750, 750) and the others are (400, 300).
        Images go through a `ConvNet`, or through `encoder`, which becomes the `encoder_network`.
        """
        shared, specs = encoded(read_specs(observation_spec, action_spec), encoder)
        vae = action_vae(specs, (750, 750) if hidden is None else hidden, latent_dim, latent_clip)
        hidden = (400, 300) if hidden is None else hidden
        perturbation = action_network(specs, hidden, specs.action_spec.shape[-1], "shift")
        critic = action_network(specs, hidden, 1, "state_action_value")
        loss = cls(
            vae, perturbation, critic, encoder_network=shared, action_spec=specs.action_spec, **options
        )
        loss.set_keys(action=specs.action_key)
        return loss

    @property
    def in_keys(self) -> list[NestedKey]:
        return self._reader().in_keys

    def policy(self, num_candidates: int | None = None) -> BCQPolicy:
        """A module that writes the best of its candidates under the first critic, from live parameters."""
        if num_candidates is None:
            return self.actor_network
        own = self.actor_network
        return BCQPolicy(own.proposal, own.critic, num_candidates, own.value_key, self.encoder_network)

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The three terms, then detached metrics. Writes each step's priority to `tensordict`."""
        batch = self._read(tensordict)
        loss_vae, vae_metrics = self._vae_term(batch)
        loss_qvalue, qvalue_metrics = self._qvalue_term(batch)
        losses = {"loss_vae": loss_vae, "loss_qvalue": loss_qvalue, "loss_actor": self._actor_term(batch)}
        return self._output(tensordict, losses | vae_metrics | qvalue_metrics)

    def vae_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The VAE's term and its metrics."""
        return self._vae_term(self._read(tensordict))

    def qvalue_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The critics' term, with its metrics and "td_error"."""
        return self._qvalue_term(self._read(tensordict))

    def actor_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, Terms]:
        """The perturbation's term, which has no metrics."""
        return self._actor_term(self._read(tensordict)), {}

    def _vae_term(self, batch: Transitions) -> tuple[Tensor, Terms]:
        """The error of the stored action's reconstruction, plus the weighted KL of its latent."""
        action = batch.rows.get(self.tensor_keys.action)
        noise = self._noise(batch, self.tensor_keys.vae_noise)
        with using(self.vae_network_params, self.vae_network):
            decoded, loc, scale = self.vae_network.reconstruct(batch.observations, action, noise)
        # In half ranges, so that the action's units do not set the balance between the two parts.
        error = ((decoded - action) / ((self.high - self.low) / 2)).square().mean(-1)
        kl = gaussian_kl(loc, scale).mean(-1)
        metrics = {"reconstruction_error": batch.reduce.metric(error), "kl": batch.reduce.metric(kl)}
        return batch.reduce.term(error + self.kl_coeff * kl), metrics

    def _qvalue_term(self, batch: Transitions) -> tuple[Tensor, Terms]:
        """Each critic's distance from the target, at the stored action."""
        with torch.no_grad():
            target, spread = self._target(batch)
        action = batch.rows.get(self.tensor_keys.action)
        stored = batch.observations.copy().set(self.vae_network.action_key, action)
        if self.encoder_network is not None and self.separate_losses:
            stored = stored.detach()
        qvalues = self._qvalues(stored, self._critic_params())
        error = distance_loss(qvalues, target.expand_as(qvalues), self.loss_function)
        return batch.reduce.term(error.sum(0)), {
            "pred_value": batch.reduce.metric(qvalues[0]),
            "target_value": batch.reduce.metric(target),
            "candidate_spread": batch.reduce.metric(spread),
            "td_error": batch.reduce.each((qvalues.detach() - target).square().amax(0)),
        }

    def _target(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """r + γ times the value of the best candidate at the next state, and the candidates' spread."""
        count, shape = self.num_candidates, (*batch.rows.shape, self.num_candidates)
        noise = self._noise(batch, self.tensor_keys.target_noise, count).flatten(0, -2)
        candidates = self._propose(
            repeat_rows(batch.following, count), noise, self.target_perturbation_network_params
        )
        if batch.lagged is not None:
            candidates.update(repeat_rows(batch.lagged, count))
        next_value = self._qvalues(candidates, self._critic_params("target_")).T.reshape(*shape, -1)
        if isinstance(estimator := self.value_estimator, BatchConstrainedEstimator):
            target = estimator.value_estimate(batch.rows, next_value=next_value).squeeze(-1)
        else:
            target = td0_target(self, batch.rows, candidate_value(next_value, self.min_q_weight))
        actions = candidates.get(self.vae_network.action_key).reshape(*shape, -1) / (
            (self.high - self.low) / 2
        )
        # After a terminal step the next observation, and so its candidates, may be NaN.
        return target, (actions - actions.mean(-2, keepdim=True)).square().mean((-2, -1)).sqrt().nan_to_num()

    def _actor_term(self, batch: Transitions) -> Tensor:
        """Minus the first critic's value of a perturbed sample of the VAE."""
        noise = self._noise(batch, self.tensor_keys.actor_noise)
        rows = batch.observations.copy() if self.encoder_network is None else batch.observations.detach()
        proposed = self._propose(rows, noise, self.perturbation_network_params)
        first_critic = next(using_each(self._critic_params(), self.qvalue_network, detach=True))
        return batch.reduce.term(-self._qvalue(proposed, first_critic))

    def _propose(self, rows: TensorDictBase, noise: Tensor, params: TensorDictBase) -> TensorDictBase:
        with using(self.vae_network_params, self.vae_network), using(params, self.perturbation_network):
            return self.actor_network.proposal(rows, noise)

    def _noise(self, batch: Transitions, key: NestedKey, *draws: int) -> Tensor:
        return self.actor_network.proposal.noise(batch.rows, key, *draws)

    def _qvalues(self, rows: TensorDictBase, params: TensorDictBase) -> Tensor:
        """Each critic's values, as [critics, *batch]."""
        network = self.qvalue_network
        # TorchRL's own loop edits a global registry, so that compiled code is compiled anew in each call.
        if self.low.is_cpu if self.deactivate_vmap is None else self.deactivate_vmap:
            return torch.stack([self._qvalue(rows, critic) for critic in using_each(params, network)])
        all_critics = vmap_over_params(network, (None, 0), randomness=self._randomness)
        return per_step(
            all_critics(rows.select(*network.in_keys), params), self.tensor_keys.state_action_value
        )

    def _qvalue(self, rows: TensorDictBase, critic: AbstractContextManager[Any]) -> Tensor:
        network = self.qvalue_network
        with critic:
            return per_step(network(rows.select(*network.in_keys)), self.tensor_keys.state_action_value)

    def _critic_params(self, prefix: str = "") -> TensorDictBase:
        """Under `separate_losses`, shared layers have the weights of the network that trains them."""
        params = getattr(self, f"{prefix}qvalue_network_params")
        if self._borrowed:
            params = params.exclude(*self._borrowed)
            for key, (owner, owner_key) in self._borrowed.items():
                weight = getattr(self, f"{prefix}{owner}_params").get(owner_key).detach()
                params.set(key, weight.expand(*params.shape, *weight.shape))
        return params

    def _read(self, tensordict: TensorDictBase) -> Transitions:
        batch, key = self._reader().read(tensordict), self.tensor_keys.action
        action = stored_action(batch.rows, key, [(*batch.rows.shape, len(self.low))]).to(self.low.dtype)
        if self.check_actions and batch.guard is not None:
            batch.guard.bounds(key, action, self.low, self.high)
        batch.rows.set(key, action)
        return batch

    def _reader(self) -> TransitionReader:
        keys = self.tensor_keys
        heads = self.vae_network, self.perturbation_network, self.qvalue_network
        return TransitionReader(
            self, self._observed, heads, extra_keys=(keys.vae_noise, keys.actor_noise, keys.target_noise)
        )

    def _bind(self) -> None:
        super()._bind()
        self._make_vmap()
        self._observed = observation_keys_after(
            self.encoder_network, self._networks(), self.vae_network.action_key
        )
        policy = self.actor_network
        policy.proposal.low, policy.proposal.high = self.low, self.high
        policy.proposal.max_perturbation = self.max_perturbation
        policy.value_key, policy.num_candidates = self.tensor_keys.state_action_value, self.num_candidates
        follow_first(policy.critic, self._critic_params())

    def _reset_network(self, name: str) -> None:
        if name != "qvalue_network":
            return super()._reset_network(name)
        for weights in self.qvalue_network_params.data.unbind(0):
            weights.update_(TensorDict.from_module(fresh_copy(self.actor_network.critic)).data)

    def _make_vmap(self) -> None:
        # Settled before any compiling. No mapped function is kept, since it could not be pickled.
        self._randomness = self.vmap_randomness
