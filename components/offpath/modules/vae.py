"""BCQ's model of the actions in the data."""

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from offpath._settings import checked
from offpath.data.entries import entry, require_shape
from offpath.modules.wiring import observation_keys


class ConditionalVAE(TensorDictModuleBase):
    """A variational auto-encoder of actions given observations. Called on its own, it samples an action.

    Args:
        encoder: reads observations and the action. Its last two `out_keys` are the mean and the standard
            deviation of the latent.
        decoder: reads observations and `latent_key`. Its last out key is the action, in the env's units.
        latent_dim: the size of the latent; the paper uses twice the action's.
        latent_clip: sampled latents are clamped to ± this, which keeps to the likelier actions.
    """

    def __init__(
        self,
        encoder: TensorDictModuleBase,
        decoder: TensorDictModuleBase,
        *,
        latent_dim: int,
        latent_clip: float = 0.5,
        latent_key: NestedKey = "latent",
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.latent_dim = checked("latent_dim", latent_dim)
        self.latent_clip = checked("latent_clip", latent_clip)
        self.latent_key = latent_key
        self.action_key = decoder.out_keys[-1]
        if latent_key not in decoder.in_keys:
            raise ValueError(f"the decoder must read {latent_key!r}; it reads {decoder.in_keys}")
        if self.action_key not in encoder.in_keys or len(encoder.out_keys) < 2:
            raise ValueError(
                f"the encoder must read the action {self.action_key!r} and write a mean and a standard "
                f"deviation; it reads {encoder.in_keys} and writes {encoder.out_keys}"
            )
        self.in_keys = observation_keys([encoder, decoder], self.action_key, latent_key)
        self.out_keys = [self.action_key]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(self.action_key, self.sample(tensordict))

    def sample(self, observations: TensorDictBase, noise: Tensor | None = None) -> Tensor:
        """An action for each row. The latent is drawn in every exploration mode, unless `noise` gives it."""
        latent = self._noise(observations, noise).clamp(-self.latent_clip, self.latent_clip)
        return self._decode(observations, latent)

    def reconstruct(
        self, observations: TensorDictBase, action: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The action after encoding and decoding, and the mean and standard deviation of its latent."""
        encoded = self.encoder(observations.copy().set(self.action_key, action))
        shape = (*observations.shape, self.latent_dim)
        loc, scale = (require_shape(key, entry(encoded, key), shape) for key in self.encoder.out_keys[-2:])
        decoded = self._decode(observations, loc + scale * self._noise(observations, noise))
        return require_shape(self.action_key, decoded, action.shape), loc, scale

    def _decode(self, observations: TensorDictBase, latent: Tensor) -> Tensor:
        return self.decoder(observations.copy().set(self.latent_key, latent)).get(self.action_key)

    def _noise(self, observations: TensorDictBase, given: Tensor | None) -> Tensor:
        if given is not None:
            return given
        weight = next(self.parameters())
        return torch.randn(*observations.shape, self.latent_dim, dtype=weight.dtype, device=weight.device)
