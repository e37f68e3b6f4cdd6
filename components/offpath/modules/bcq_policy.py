"""How BCQ acts, with continuous and with discrete actions."""

import math

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from offpath._settings import checked
from offpath.data.choices import ChoiceLayout
from offpath.data.entries import entry, per_step, require_shape
from offpath.functional import allowed_actions, perturb
from offpath.modules.distributions import Choices
from offpath.modules.soft_q import action_scores, permitted
from offpath.modules.specs import ACTION_MASK_KEY
from offpath.modules.vae import ConditionalVAE
from offpath.modules.wiring import encode, observation_keys, observation_keys_after


def repeat_rows(rows: TensorDictBase, times: int) -> TensorDictBase:
    """A flat batch with each row `times` times in succession."""
    # `numel` would fix the batch's size in an exported program.
    dims, count = rows.ndim, math.prod(rows.shape)

    def repeated(value: Tensor) -> Tensor:
        flat = value if dims == 1 else value.reshape(count, *value.shape[dims:])
        return flat.repeat_interleave(times, 0)

    return rows.apply(repeated, batch_size=[count * times])


def encoder_of(policy: nn.Module) -> TensorDictModuleBase | None:
    """A policy that an earlier release pickled has no such attribute."""
    return getattr(policy, "encoder", None)


class Proposal(TensorDictModuleBase):
    """A sample of the VAE, shifted by the perturbation network within its limit and the action bounds."""

    low: Tensor
    high: Tensor

    def __init__(
        self,
        vae: ConditionalVAE,
        perturbation: TensorDictModuleBase,
        low: Tensor,
        high: Tensor,
        max_perturbation: float,
    ) -> None:
        super().__init__()
        self.vae, self.perturbation = vae, perturbation
        self.register_buffer("low", low)
        self.register_buffer("high", high)
        self.max_perturbation = checked("max_perturbation", max_perturbation)
        self.in_keys = observation_keys([vae, perturbation], vae.action_key)
        self.out_keys = [vae.action_key]

    def forward(self, tensordict: TensorDictBase, noise: Tensor | None = None) -> TensorDictBase:
        vae, perturbation, low = self.vae, self.perturbation, self.low
        action_key, shift_key = vae.action_key, perturbation.out_keys[-1]
        shape = (*tensordict.shape, *low.shape)
        with torch.no_grad():
            action = require_shape(action_key, vae.sample(tensordict, noise), shape)
        shifted = perturbation(tensordict.copy().set(action_key, action))
        shift = require_shape(shift_key, entry(shifted, shift_key), shape)
        return tensordict.set(action_key, perturb(action, shift, low, self.high, self.max_perturbation))

    def noise(self, rows: TensorDictBase, key: NestedKey, *draws: int) -> Tensor:
        """Standard normal latents, [*batch, *draws, latent_dim]: those under `key`, or else fresh ones."""
        shape = (*rows.shape, *draws, self.vae.latent_dim)
        if (given := rows.get(key, None)) is not None:
            return require_shape(key, given, shape)
        low = self.low
        return torch.randn(shape, dtype=low.dtype, device=low.device)


class BCQPolicy(TensorDictModuleBase):
    """The best of `num_candidates` proposals under one critic.

    Candidates are random in every exploration mode. An entry "candidate_noise" of standard normal draws,
    [*batch, num_candidates, latent_dim], makes the action a function of the input.
    """

    def __init__(
        self,
        proposal: Proposal,
        critic: TensorDictModuleBase,
        num_candidates: int,
        value_key: NestedKey = "state_action_value",
        encoder: TensorDictModuleBase | None = None,
    ) -> None:
        super().__init__()
        self.proposal, self.critic, self.encoder = proposal, critic, encoder
        self.value_key = value_key
        self.num_candidates = checked("num_candidates", num_candidates)
        self.in_keys = observation_keys_after(encoder, [proposal, critic], *proposal.out_keys)
        self.out_keys = proposal.out_keys

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        (action_key,), count = self.out_keys, self.num_candidates
        proposal = self.proposal
        noise = proposal.noise(tensordict, "candidate_noise", count).flatten(0, -2)
        states = tensordict.select(*self.in_keys)
        if (encoder := encoder_of(self)) is not None:
            states = encode(encoder, states, observation_keys([proposal, self.critic]))
        candidates = proposal(repeat_rows(states, count), noise)
        actions = candidates.get(action_key).reshape(*tensordict.shape, count, -1)
        values = per_step(self.critic(candidates), self.value_key).reshape(*tensordict.shape, count, 1)
        index = values.argmax(-2, keepdim=True).expand(*tensordict.shape, 1, actions.shape[-1])
        return tensordict.set(action_key, actions.gather(-2, index).squeeze(-2))


class DiscreteBCQPolicy(TensorDictModuleBase):
    """The action with the highest Q among those that the imitation network finds likely enough."""

    threshold: Tensor

    def __init__(
        self,
        qvalue_network: nn.Module,
        imitation_network: nn.Module,
        threshold: Tensor,
        layout: ChoiceLayout | None,
        encoder: TensorDictModuleBase | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.qvalue_network, self.imitation_network = qvalue_network, imitation_network
        self.register_buffer("threshold", threshold)
        self.layout = layout
        self.mask_key: NestedKey = ACTION_MASK_KEY
        self.action_value_key: NestedKey = "action_value"
        self.logits_key: NestedKey = "logits"
        self.in_keys = observation_keys_after(encoder, [qvalue_network, imitation_network])
        self.out_keys = ["action"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        states = tensordict if (encoder := encoder_of(self)) is None else encoder(tensordict.copy())
        qvalues, layout = self.qvalues(states)
        choices = Choices(qvalues, layout, self.allowed(states, qvalues))
        return tensordict.set(self.out_keys[0], choices.mode)

    def qvalues(self, observations: TensorDictBase) -> tuple[Tensor, ChoiceLayout]:
        return self._scores(self.qvalue_network, self.action_value_key, observations)

    def logits(self, observations: TensorDictBase) -> tuple[Tensor, ChoiceLayout]:
        return self._scores(self.imitation_network, self.logits_key, observations)

    def allowed(self, observations: TensorDictBase, qvalues: Tensor) -> Tensor:
        """Which of `qvalues` belong to an action that may be taken."""
        logits = require_shape(self.logits_key, self.logits(observations)[0], qvalues.shape)
        return allowed_actions(self.masked(observations, logits), self.threshold)

    def masked(self, observations: TensorDictBase, logits: Tensor) -> Tensor:
        """`logits`, with -inf for what the env's action mask forbids."""
        mask = permitted(observations, self.mask_key, logits)
        return logits if mask is None else logits.where(mask, -torch.inf)

    def _scores(
        self, network: nn.Module, key: NestedKey, observations: TensorDictBase
    ) -> tuple[Tensor, ChoiceLayout]:
        scores, layout = action_scores(network(observations.copy()), key, self.layout)
        if len(layout.sizes) != 1:
            raise ValueError(
                f"discrete BCQ takes one choice a step, and {key!r} has {len(layout.sizes)} heads"
            )
        return scores, layout
