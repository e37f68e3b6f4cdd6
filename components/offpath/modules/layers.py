"""The building blocks of the default networks."""

import math
from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import ProbabilisticTensorDictModule
from torch import Tensor, nn

from offpath.data.guard import Guard, can_read_back
from offpath.modules.dense import Dense, relu_layers
from offpath.modules.distributions import ClippedNormal
from offpath.modules.images import IMAGE_WIDTH, ImageNetwork
from offpath.modules.specs import Feature


class Features(nn.Module):
    """Observation entries, and then any vectors, as one vector in the networks' dtype. Images are encoded."""

    unit: Tensor

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__()
        self.features = tuple(features)
        self.width = sum(IMAGE_WIDTH if feature.is_image else feature.width for feature in features)
        if images := {str(place): ImageNetwork(each) for place, each in enumerate(features) if each.is_image}:
            self.images = nn.ModuleDict(images)
        # Follows the module's dtype, so that float64 observations need no transform.
        self.register_buffer("unit", torch.ones(()), persistent=False)

    def forward(self, *inputs: Tensor) -> Tensor:
        dtype = self.unit.dtype
        parts = [
            self.images[str(place)](value, dtype) if feature.is_image else _as_vector(feature, value)
            for place, (feature, value) in enumerate(zip(self.features, inputs, strict=False))
        ]
        parts += inputs[len(self.features) :]
        parts = [part if part.dtype == dtype else part.to(dtype) for part in parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


def _as_vector(feature: Feature, value: Tensor) -> Tensor:
    shape = value.shape
    batch_dims = len(shape) - len(feature.shape)
    if shape[batch_dims:] != feature.shape:
        raise ValueError(f"{feature.key!r} has shape {tuple(shape)}; its spec has {feature.shape}")
    if feature.classes is not None:
        if value.is_floating_point() and can_read_back(value):
            Guard().whole(feature.key, value)
        value = nn.functional.one_hot(value.long(), feature.classes)
    return value if value.ndim == batch_dims + 1 else value.reshape(*shape[:batch_dims], feature.width)


class ActionRange(nn.Module):
    """Converts actions between the env's units and ±1."""

    center: Tensor
    radius: Tensor

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.register_buffer("center", ((high + low) / 2).to(torch.get_default_dtype()))
        self.register_buffer("radius", ((high - low) / 2).to(torch.get_default_dtype()))

    def normalize(self, action: Tensor) -> Tensor:
        return (action - self.center) / self.radius

    def forward(self, normalized: Tensor) -> Tensor:
        return self.center + self.radius * normalized


class FeatureMLP(nn.Module):
    """A ReLU network on observations and, last, an optional vector. With `actions`, that is an action."""

    def __init__(
        self,
        features: Sequence[Feature],
        hidden: Sequence[int],
        outputs: int,
        *,
        extra_inputs: int = 0,
        actions: ActionRange | None = None,
        after: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.features = Features(features)
        self.actions = actions
        inputs = self.features.width + extra_inputs + (0 if actions is None else len(actions.center))
        self.layers = nn.Sequential(*relu_layers([inputs, *hidden, outputs]), *after)

    def forward(self, *inputs: Tensor) -> Tensor:
        if (actions := self.actions) is not None:
            inputs = (*inputs[:-1], actions.normalize(inputs[-1]))
        return self.layers(self.features(*inputs))

    def add_layer_norm(self) -> None:
        """After each ReLU, where ReBRAC has it."""
        for index, layer in reversed(list(enumerate(self.layers))):
            if isinstance(layer, Dense) and layer.relu:
                self.layers.insert(index + 1, nn.LayerNorm(layer.out_features).to(layer.weight))


class Table(nn.Embedding):
    """One vector, at first 0, for each value of an index."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)


class InputEmbedding(nn.Linear):
    """A learned vector for each input, at first `scale` times its one-hot code.

    It is no wider than its input: Adam moves every weight alike, so each further column would enlarge the
    steps of the layer that reads it.
    """

    def __init__(self, width: int, scale: float) -> None:
        self.scale = scale
        super().__init__(width, width, bias=False)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        nn.init.eye_(self.weight).mul_(self.scale)


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, value: Tensor) -> Tensor:
        return self.factor * value


class LatentParameters(nn.Module):
    """Splits an encoder's output into a mean and a standard deviation, limited as in the authors' code."""

    def forward(self, output: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_scale = output.chunk(2, dim=-1)
        return loc, log_scale.clamp(-4, 15).exp()


class GaussianHead(ProbabilisticTensorDictModule):
    """A `ClippedNormal` around "loc", in half ranges, with a learned deviation that ignores the state."""

    INITIAL_SCALE = 0.5
    low: Tensor
    high: Tensor

    def __init__(self, low: Tensor, high: Tensor, action_key: NestedKey) -> None:
        super().__init__(in_keys=["loc"], out_keys=[action_key], distribution_class=ClippedNormal)
        bounded = (high - low).isfinite()
        self.actions = ActionRange(low.where(bounded, -1), high.where(bounded, 1))
        self.register_buffer("low", low.to(torch.get_default_dtype()))
        self.register_buffer("high", high.to(torch.get_default_dtype()))
        self.log_scale = nn.Parameter(torch.empty(len(low)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.log_scale, math.log(self.INITIAL_SCALE))

    def get_dist(self, tensordict: TensorDictBase) -> ClippedNormal:
        return self.around(tensordict.get("loc"))

    def around(self, loc: Tensor) -> ClippedNormal:
        scale = self.actions.radius * self.log_scale.exp()
        return ClippedNormal(self.actions(loc), scale, self.low, self.high)
