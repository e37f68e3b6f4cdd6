"""Several critics whose weights are stacked, as TorchRL's losses keep them."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from offpath._settings import checked


def critic_list(qvalue_network: Any, count: int | None) -> list[TensorDictModuleBase]:
    if isinstance(qvalue_network, list | tuple | nn.ModuleList):
        if not qvalue_network or count not in (None, len(qvalue_network)):
            raise ValueError(
                f"num_qvalue_nets is {count}, and qvalue_network holds {len(qvalue_network)} critics"
            )
        return list(qvalue_network)
    count = 2 if count is None else checked("num_qvalue_nets", count)
    return [qvalue_network, *(fresh_copy(qvalue_network) for _ in range(count - 1))]


def fresh_copy(network: TensorDictModuleBase) -> TensorDictModuleBase:
    """TorchRL would draw every copy's weights uniformly between each tensor's extremes."""
    if not isinstance(network, TensorDictModuleBase):
        raise TypeError(f"qvalue_network must be a TensorDictModule, got {type(network).__name__}")
    copy = deepcopy(network)
    copy.reset_parameters_recursive()
    return copy


def follow_first(critic: TensorDictModuleBase, stacked: TensorDictBase) -> None:
    """Give `critic` views of the first of the stacked weights, which follow every in-place update."""

    def frozen(view: Tensor, own: Tensor) -> Tensor:
        return torch.nn.Parameter(view, requires_grad=False) if isinstance(own, nn.Parameter) else view

    stacked.data[0].apply(frozen, TensorDict.from_module(critic)).to_module(
        critic, preserve_module_state=False
    )


def shared_weights(
    critic: TensorDictModuleBase, others: Mapping[str, TensorDictBase]
) -> dict[NestedKey, tuple[str, NestedKey]]:
    """For each weight of the critic that one of `others` has too: the name of that one, and its key there."""
    owners = {weight: (name, key) for name, each in others.items() for key, weight in each.items(True, True)}
    weights = TensorDict.from_module(critic).items(True, True)
    return {key: owners[weight] for key, weight in weights if weight in owners}
