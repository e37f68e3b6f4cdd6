"""What `LossModule` gets wrong when a loss moves to another device or dtype."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from torch import Tensor, nn


@contextmanager
def keeping_precision(*owners: nn.Module) -> Iterator[None]:
    """Their scalar buffers never go down to half precision, where a discount of 0.999 would be 1."""
    before = [(owner, name, each) for owner in owners for name, each in owner.named_buffers(recurse=False)]
    yield
    for owner, name, setting in before:
        cast = owner.get_buffer(name)
        if cast.numel() == 1 and cast.is_floating_point() and cast.element_size() < 4:
            owner._buffers[name] = setting.to(cast.device)


def cast_unsaved_buffers(networks: Iterable[nn.Module], cast: Callable[[Tensor], Tensor]) -> None:
    """TorchRL moves only what a `state_dict` holds."""
    for module in (module for network in networks for module in network.modules()):
        for name in module._non_persistent_buffers_set:
            if (buffer := module._buffers[name]) is not None:
                module._buffers[name] = cast(buffer)


def compact_recurrent_weights(networks: Iterable[nn.Module]) -> None:
    """TorchRL moves them one by one, and cuDNN would then copy them together, and warn, in every call."""
    for module in (module for network in networks for module in network.modules()):
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()
