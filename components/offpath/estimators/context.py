"""Finding a network that looks along time although it was not declared to, before it gives a wrong value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from tensordict import NestedKey, TensorDict
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torchrl.modules import MLP, NormalParamExtractor, set_recurrent_mode

from offpath.data.boundaries import behind
from offpath.data.entries import select_rows
from offpath.data.guard import can_read_back, unless
from offpath.estimators.path_batch import PathBatch
from offpath.modules.images import ImageNetwork
from offpath.modules.wiring import stages, state_keys

LOOKS_ALONG_TIME = (
    "a network's output at one step depends on the other steps of the batch, as a transformer's does, "
    "so the paths would get wrong values. If it looks only back along time, pass sequence_model=True."
)
# Layers that treat every step alike. A network of nothing else is not tried.
_STEPWISE = {TensorDictModule, MLP, NormalParamExtractor, nn.Sequential, nn.ModuleDict, nn.Linear}
_STEPWISE |= {nn.Embedding, nn.Identity, nn.Dropout, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh}
_PROBE_STEPS = 4


def refuse_hidden_context(
    paths: PathBatch, real: Tensor, networks: Sequence[TensorDictModuleBase]
) -> PathBatch:
    """Rows that each hold one terminated episode are right under any causal network, so they pass."""
    if not torch.compiler.is_compiling() and not can_read_back(real):
        return paths
    suspects = [network for network in networks if not _is_stepwise(network)]
    if not suspects:
        return paths
    at_risk = paths.needs_next.any() | (paths.time_dim != real.ndim - 1)
    if not all("is_init" in network.in_keys for network in suspects):
        at_risk = at_risk | (real & ~behind(paths.linked))[..., 1:].any()
    if not torch.compiler.is_compiling() and not at_risk:
        return paths
    keys, entries = zip(*paths.steps.items(True, True), strict=True)
    if not any(_looks_along_time(network, keys, real.ndim, *entries) for network in suspects):
        return paths
    return replace(paths, starts=unless(at_risk, LOOKS_ALONG_TIME, paths.starts))


@torch.compiler.assume_constant_result
def _is_stepwise(network: TensorDictModuleBase) -> bool:
    def is_known(layer: nn.Module) -> bool:
        is_ours = type(layer).__module__.startswith("offpath.")
        return type(layer) is ImageNetwork or (
            (is_ours or type(layer) in _STEPWISE) and all(map(is_known, layer.children()))
        )

    for stage in stages(network):
        if hasattr(stage, "get_dist") and not list(stage.children()):
            continue
        inner = stage.module if isinstance(stage, TensorDictModule) else stage
        if not (state_keys(stage) or is_known(inner)):
            return False
    return True


@torch.compiler.assume_constant_result
def _looks_along_time(
    network: TensorDictModuleBase, keys: Sequence[NestedKey], dims: int, *entries: Tensor
) -> bool:
    steps = dict(zip(keys, entries, strict=True))
    shape = entries[0].shape[:dims]
    with _undisturbed(network, entries[0].device):
        try:
            return _depends_on_others(network, steps, (*[2] * (dims - 1), _PROBE_STEPS))
        except (RuntimeError, IndexError, ValueError, AssertionError):
            # The network takes batches of one shape only.
            return _depends_on_others(network, steps, shape)


def _depends_on_others(
    network: TensorDictModuleBase, steps: dict[NestedKey, Tensor], shape: Sequence[int]
) -> bool:
    """Puts one step in several places, among copies of another, and compares its outputs there.

    Statistics of the whole batch, as in batch normalisation, treat all of those places alike.
    """
    device = next(iter(steps.values())).device
    place = torch.arange(torch.Size(shape).numel(), device=device).reshape(*shape)
    # Rows hold the two steps in different shares, for the sake of attention without positions.
    row, time = place // shape[-1], place % shape[-1]
    is_watched = ((row + time) % 2 == 0) | (time == shape[-1] - 1)
    pairs = {key: _two_values(value.flatten(0, len(shape) - 1)) for key, value in steps.items()}

    def outputs(watched: Tensor, seed: int = 0) -> list[Tensor]:
        rows = TensorDict(batch_size=shape)
        for key, (one, other) in pairs.items():
            rows.set(key, select_rows(watched, one.expand(*shape, *one.shape), other))
        if "is_init" in pairs:
            rows.set("is_init", (time == 0).unsqueeze(-1))
        _generator(device).manual_seed(seed)
        # A recurrent module is trusted with its own state, and in this mode takes each step on its own.
        with set_recurrent_mode(not state_keys(network)):
            network.get_dist(rows) if hasattr(network, "get_dist") else network(rows)
        written = (value for key, value in rows.items(True, True) if key not in pairs)
        return [each[is_watched] for each in written if torch.is_tensor(each) and each.is_floating_point()]

    found = outputs(is_watched)
    first = [each[:1] for each in found]
    if not _differ(found, first, 1e-5):
        return False
    if _differ(found, outputs(is_watched | True), 1e-5):
        return True
    # What is left depends on the place alone: a code of the time, or else noise or rounding.
    return _differ(found, first, 1e-2) and not _differ(found, outputs(is_watched, seed=1), 0)


def _two_values(values: Tensor) -> tuple[Tensor, Tensor]:
    differs = (values != values[0]).reshape(len(values), -1).any(-1)
    return values[0], values[differs.int().argmax()]


def _differ(ones: list[Tensor], others: list[Tensor], tolerance: float) -> bool:
    for one, other in zip(ones, others, strict=True):
        # A masked logit is infinite.
        one, other = one.nan_to_num(0, 0, 0), other.nan_to_num(0, 0, 0)
        if ((one - other).abs() > tolerance * (one.abs().max() + 0.1)).any():
            return True
    return False


def _generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@contextmanager
def _undisturbed(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Leaves the random stream and any running statistics as they were."""
    modes, stream = [(each, each.training) for each in network.modules()], _generator(device).get_state()
    try:
        network.eval()
        with torch.no_grad():
            yield
    finally:
        _generator(device).set_state(stream)
        for module, training in modes:
            module.training = training
