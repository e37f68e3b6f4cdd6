"""What a network reads, and what two networks share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import ProbabilisticTensorDictSequential, TensorDictModuleBase, TensorDictSequential
from torch import nn

from offpath.data.entries import under_next, unique


def state_keys(network: TensorDictModuleBase) -> list[NestedKey]:
    """The recurrent states: entries that a network reads, and writes again under "next"."""
    return [key for key in network.in_keys if under_next(key) in network.out_keys]


def observation_keys(networks: Iterable[TensorDictModuleBase], *others: NestedKey) -> list[NestedKey]:
    """What the networks read of the env's state: all but recurrent states, `is_init` and `others`."""
    return unique(
        key
        for network in networks
        for key in network.in_keys
        if key not in ("is_init", *state_keys(network), *others) and not _filled_first(network, key)
    )


def observation_keys_after(
    encoder: TensorDictModuleBase | None, networks: Iterable[TensorDictModuleBase], *others: NestedKey
) -> list[NestedKey]:
    """`observation_keys`, where the networks may read what an encoder writes."""
    if encoder is None:
        return observation_keys(networks, *others)
    return unique([*encoder.in_keys, *observation_keys(networks, *encoder.out_keys, *others)])


def encode(
    encoder: TensorDictModuleBase, observations: TensorDictBase, kept: Iterable[NestedKey]
) -> TensorDictBase:
    """Only the entries `kept`, so that no image is repeated for each candidate."""
    return encoder(observations.copy()).select(*kept, strict=False)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """For a trial run, which must enter no running statistics. Each layer then gets its own mode back."""
    modes = [(each, each.training) for each in network.modules()]
    try:
        network.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def head_after(actor: TensorDictModuleBase, critic: TensorDictModuleBase) -> TensorDictModuleBase | None:
    """The rest of `critic` after a trunk shared with `actor`, if it can run on the actor's outputs."""
    actor_stages, critic_stages = stages(actor), stages(critic)
    shared = 0
    while shared < min(len(actor_stages), len(critic_stages)) and (
        actor_stages[shared] is critic_stages[shared]
    ):
        shared += 1
    if shared == 0:
        return None
    head = TensorDictSequential(*critic_stages[shared:])
    kept = all(key in actor.out_keys for stage in actor_stages[:shared] for key in stage.out_keys)
    overwritten = any(key in head.in_keys for stage in actor_stages[shared:] for key in stage.out_keys)
    return head if kept and not overwritten else None


def _filled_first(network: TensorDictModuleBase, key: NestedKey) -> bool:
    """TensorDict lists a group as an input even if earlier stages fill it, as with a composite's "params"."""

    def fills(module: TensorDictModuleBase) -> bool:
        path = (key,) if isinstance(key, str) else key
        return any(not isinstance(out, str) and out != path == out[: len(path)] for out in module.out_keys)

    if not fills(network):
        return False
    first = next(stage for stage in stages(network) if key in stage.in_keys or fills(stage))
    return key not in first.in_keys


def stages(network: TensorDictModuleBase) -> list[TensorDictModuleBase]:
    # A subclass with a forward of its own may do anything between its stages.
    if type(network).forward not in (TensorDictSequential.forward, ProbabilisticTensorDictSequential.forward):
        return [network]
    parts = network.module.values() if isinstance(network.module, nn.ModuleDict) else network.module
    return [stage for part in parts for stage in stages(part)]
