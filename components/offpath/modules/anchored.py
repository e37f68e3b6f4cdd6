"""Anchored PCL's default networks, whose policy is an offset from a model of the behaviour."""

from collections.abc import Sequence
from copy import deepcopy

from tensordict import TensorDictBase
from tensordict.nn import (
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TensorDictModule,
    TensorDictModuleBase,
)
from torch import Tensor, nn

from offpath.modules.distributions import ClippedNormal
from offpath.modules.encoders import GivenEncoder
from offpath.modules.layers import FeatureMLP, GaussianHead
from offpath.modules.networks import actor_and_value, readouts
from offpath.modules.specs import Specs, choice_layout

# The policy writes these into the caller's data, so an observation must not share their names.
OFFSET_KEY, GAUSSIAN_KEYS = "action_offset", ["loc", "action_scale"]


class OffsetGaussian(nn.Module):
    """The behaviour's Gaussian, moved by an offset in its deviations. No gradient reaches the behaviour."""

    def __init__(self, behaviour: GaussianHead) -> None:
        super().__init__()
        self.behaviour = behaviour

    def forward(self, output: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        cloned = self.behaviour.around(output)
        loc, scale = cloned.loc.detach(), cloned.scale.detach()
        return loc + scale * offset, scale.expand_as(loc)


class OffsetGaussianHead(ProbabilisticTensorDictModule):
    """Draws from what `OffsetGaussian` wrote, within the behaviour's bounds."""

    behaviour: GaussianHead

    def __init__(self, behaviour: GaussianHead) -> None:
        super().__init__(GAUSSIAN_KEYS, behaviour.out_keys, distribution_class=ClippedNormal)
        # Unregistered, since `OffsetGaussian` holds its weights.
        self.__dict__["behaviour"] = behaviour

    def get_dist(self, tensordict: TensorDictBase) -> ClippedNormal:
        loc, scale = (tensordict.get(key) for key in GAUSSIAN_KEYS)
        return ClippedNormal(loc, scale, self.behaviour.low, self.behaviour.high)


def anchored_networks(
    specs: Specs,
    hidden: Sequence[int] | None,
    encoder: GivenEncoder = None,
    *,
    offset: bool = True,
    layer_norm: bool = True,
) -> tuple[TensorDictModuleBase, TensorDictModuleBase, TensorDictModuleBase]:
    """π, V and β. Without `offset`, π is a network of its own. `layer_norm` is for V.

    An offset shares no encoder, since only the likelihood may train β, and only the offset may decay.
    """
    if isinstance(encoder, TensorDictModuleBase) and (keys := {*encoder.in_keys} & {*encoder.out_keys}):
        raise ValueError(f"π runs two copies of the encoder, so it must not overwrite its input {keys}")
    (actor, value), (behaviour, _) = (
        actor_and_value(specs, hidden, False, encoder=deepcopy(encoder)) for _ in range(2)
    )
    for network in [each for each in value.modules() if layer_norm and isinstance(each, FeatureMLP)]:
        network.add_layer_norm()
    return _offset_from(behaviour, specs, hidden, deepcopy(encoder)) if offset else actor, value, behaviour


def _offset_from(
    behaviour: ProbabilisticTensorDictSequential,
    specs: Specs,
    hidden: Sequence[int] | None,
    encoder: GivenEncoder,
) -> TensorDictModuleBase:
    network, head = behaviour.module
    if isinstance(head, GaussianHead):
        shift = TensorDictModule(OffsetGaussian(head), ["loc", OFFSET_KEY], GAUSSIAN_KEYS)
        size, head = len(head.low), OffsetGaussianHead(head)
    else:
        size = sum(choice_layout(specs.action_spec).sizes)
        shift = TensorDictModule(_offset_logits, ["logits", OFFSET_KEY], ["logits"])
    return ProbabilisticTensorDictSequential(
        network, *readouts(specs, hidden, False, {OFFSET_KEY: size}, encoder=encoder), shift, head
    )


def _offset_logits(logits: Tensor, offset: Tensor) -> Tensor:
    return logits.detach() + offset
