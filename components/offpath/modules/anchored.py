"""Anchored PCL's default networks, whose policy is an offset from a model of the behaviour."""

from collections.abc import Sequence

from tensordict.nn import (
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TensorDictModule,
    TensorDictModuleBase,
)
from torch import Tensor, nn

from offpath.modules.distributions import ClippedNormal
from offpath.modules.layers import FeatureMLP, GaussianHead
from offpath.modules.networks import actor_and_value, readouts
from offpath.modules.specs import Specs, choice_layout

GAUSSIAN = ["loc", "scale", "low", "high"]


class OffsetGaussian(nn.Module):
    """The behaviour's Gaussian, moved by an offset in its deviations. No gradient reaches the behaviour."""

    def __init__(self, behaviour: GaussianHead) -> None:
        super().__init__()
        self.behaviour = behaviour

    def forward(self, output: Tensor, offset: Tensor) -> tuple[Tensor, ...]:
        cloned = self.behaviour.around(output)
        loc, scale = cloned.loc.detach(), cloned.scale.detach()
        return loc + scale * offset, *(each.expand_as(loc) for each in (scale, cloned.low, cloned.high))


def anchored_networks(
    specs: Specs, hidden: Sequence[int] | None, *, offset: bool = True, layer_norm: bool = True
) -> tuple[TensorDictModuleBase, TensorDictModuleBase, TensorDictModuleBase]:
    """π, V and β. Without `offset`, π is a network of its own. `layer_norm` is for V."""
    (actor, value), (behaviour, _) = (actor_and_value(specs, hidden, False) for _ in range(2))
    for network in [each for each in value.modules() if layer_norm and isinstance(each, FeatureMLP)]:
        network.add_layer_norm()
    return _offset_from(behaviour, specs, hidden) if offset else actor, value, behaviour


def _offset_from(
    behaviour: ProbabilisticTensorDictSequential, specs: Specs, hidden: Sequence[int] | None
) -> TensorDictModuleBase:
    network, head = behaviour.module
    if isinstance(head, GaussianHead):
        size, shift = len(head.low), TensorDictModule(OffsetGaussian(head), ["loc", "offset"], GAUSSIAN)
        head = ProbabilisticTensorDictModule(GAUSSIAN, head.out_keys, distribution_class=ClippedNormal)
    else:
        size = sum(choice_layout(specs.action_spec).sizes)
        shift = TensorDictModule(_offset_logits, ["logits", "offset"], ["logits"])
    return ProbabilisticTensorDictSequential(
        network, *readouts(specs, hidden, False, {"offset": size}), shift, head
    )


def _offset_logits(logits: Tensor, offset: Tensor) -> Tensor:
    return logits.detach() + offset
