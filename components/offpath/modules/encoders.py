"""The network that turns images, or any observations, into one vector for all the other networks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn

from offpath.modules.images import as_images
from offpath.modules.layers import Features
from offpath.modules.specs import LARGEST_MATRIX, Feature, Specs
from offpath.modules.wiring import evaluating

GivenEncoder = nn.Module | Literal["flatten"] | None
ENCODING_KEY = "encoding"


class Encoder(nn.Module):
    """Runs a user's network on a flat batch: of each image, or where there is none, of all the entries."""

    def __init__(self, features: Sequence[Feature], network: nn.Module) -> None:
        super().__init__()
        self.read, self.network = tuple(features), network
        self.vector = Features([each for each in features if not each.is_image])

    def forward(self, *inputs: Tensor) -> Tensor:
        batch = inputs[0].shape[: inputs[0].ndim - len(self.read[0].shape)]
        if self.read[0].is_image:
            parts = [as_images(*each, self.vector.unit.dtype) for each in zip(self.read, inputs, strict=True)]
        else:
            parts = [self.vector(*inputs).reshape(-1, self.vector.width)]
        return self.network(*parts).reshape(*batch, -1)


def encoded(specs: Specs, given: GivenEncoder) -> tuple[TensorDictModuleBase | None, Specs]:
    """The encoder, if there is one, and the specs of what the networks after it read."""
    images = [feature for feature in specs.features if feature.is_image]
    if isinstance(given, TensorDictModuleBase):
        encoder = given
    elif isinstance(given, nn.Module) or (given is None and images):
        read = images or specs.features
        network = Encoder(read, given) if isinstance(given, nn.Module) else Features(images)
        encoder = TensorDictModule(network, [each.key for each in read], [ENCODING_KEY])
    elif given in (None, "flatten"):
        return None, replace(specs, features=tuple(replace(each, is_image=False) for each in specs.features))
    else:
        raise TypeError(f'encoder must be a module, "flatten" or None, got {given!r}')
    if unknown := [key for key in encoder.in_keys if key not in specs.observation_keys]:
        raise ValueError(f"the encoder reads {unknown}, and the observations are {specs.observation_keys}")
    others = [feature for feature in specs.features if feature.key not in encoder.in_keys]
    if unread := [feature.key for feature in others if feature.is_image]:
        raise ValueError(f"the encoder must read every image, and does not read {unread}")
    return encoder.to(specs.device), replace(specs, features=(_output_of(encoder, specs), *others))


def refuse_flat_weights(loss: nn.Module, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook before a `state_dict` is loaded. Version 0.1.0 flattened images."""
    own = {key: value for key, value in weights.items() if key.startswith(prefix) and torch.is_tensor(value)}
    is_flat = any(each.ndim > 1 and each.shape[-1] > LARGEST_MATRIX for each in own.values())
    if (
        is_flat
        and not any(".images." in key for key in own)
        and any(".images." in key for key in loss.state_dict())
    ):
        raise RuntimeError('these weights are for flattened images; pass encoder="flatten" to from_specs')


def _output_of(encoder: TensorDictModuleBase, specs: Specs) -> Feature:
    blank = {
        each.key: torch.zeros(2, *each.shape, dtype=each.dtype, device=specs.device)
        for each in specs.features
    }
    with evaluating(encoder):
        shape = encoder(TensorDict(blank, 2)).get(key := encoder.out_keys[-1]).shape[1:]
    return Feature(key, tuple(shape), None)
