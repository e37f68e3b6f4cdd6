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
from offpath.modules.wiring import evaluating, stages, state_keys

# What a network's output at one step depends on, besides that step.
NOTHING, THE_PAST, OTHER_STEPS = range(3)
REFUSALS = {
    THE_PAST: "a network's output at one step depends on the steps before it, as a transformer's does, "
    "so the paths would get wrong values; pass sequence_model=True",
    OTHER_STEPS: "a network's output at one step depends on later steps, or on other rows of the batch. "
    "Give it a causal mask, let it take [sequences, time] as with batch_first=True, "
    "and pass sequence_model=True",
}
# Layers that treat every step alike. A network of nothing else is not tried.
STEPWISE = {TensorDictModule, MLP, NormalParamExtractor, nn.Sequential, nn.ModuleDict, nn.Linear}
STEPWISE |= {nn.Embedding, nn.Identity, nn.Dropout, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh}
FEWEST_STEPS, MOST_STEPS = 4, 16
# Relative differences that rounding does not reach: in one place of a batch, and between its places.
SLIGHT, PLAIN = 1e-5, 1e-2


def refuse_hidden_context(
    paths: PathBatch, real: Tensor, has_prompt: Tensor | None, networks: Sequence[TensorDictModuleBase]
) -> PathBatch:
    """Rows that each hold one terminated episode are right under any causal network, so they pass."""
    if not torch.compiler.is_compiling() and not can_read_back(real):
        return paths
    suspects = [network for network in networks if not is_stepwise(network)]
    if not suspects:
        return paths
    keys, entries = zip(*paths.steps.items(True, True), strict=True)
    reach = max([_reach(network, keys, real.ndim, *entries) for network in suspects])
    if reach == NOTHING:
        return paths
    is_wrong = paths.needs_next.any() | (reach == OTHER_STEPS)
    if has_prompt is not None:
        is_wrong = is_wrong | has_prompt
    if not all("is_init" in network.in_keys for network in suspects):
        is_wrong = is_wrong | (real & ~behind(paths.linked))[..., 1:].any()
    return replace(paths, starts=unless(is_wrong, REFUSALS[reach], paths.starts))


@torch.compiler.assume_constant_result
def is_stepwise(network: TensorDictModuleBase) -> bool:
    """Whether its layers are known to need nothing of other steps but a state in the batch."""

    def is_known(layer: nn.Module) -> bool:
        is_plain = type(layer) in STEPWISE or type(layer).__module__.startswith("offpath.")
        return type(layer) is ImageNetwork or (is_plain and all(map(is_known, layer.children())))

    return all(
        state_keys(stage)
        or (hasattr(stage, "get_dist") and not list(stage.children()))
        or is_known(stage.module if isinstance(stage, TensorDictModule) else stage)
        for stage in stages(network)
    )


@torch.compiler.assume_constant_result
def _reach(network: TensorDictModuleBase, keys: Sequence[NestedKey], dims: int, *entries: Tensor) -> int:
    shape = entries[0].shape[:dims]
    pairs = {key: _two_values(each.flatten(0, dims - 1)) for key, each in zip(keys, entries, strict=True)}
    with _undisturbed(network, entries[0].device):
        try:
            return _tried(network, pairs, (*[2] * (dims - 1), min(max(shape[-1], FEWEST_STEPS), MOST_STEPS)))
        except (RuntimeError, IndexError, ValueError, AssertionError):
            # The network takes batches of one shape only.
            return _tried(network, pairs, shape)


def _tried(
    network: TensorDictModuleBase, pairs: dict[NestedKey, tuple[Tensor, Tensor]], shape: Sequence[int]
) -> int:
    """Puts one step in several places, among copies of another, and compares its outputs there.

    Statistics of the whole batch, as in batch normalisation, treat all of those places alike.
    """
    device = next(iter(pairs.values()))[0].device
    place = torch.arange(torch.Size(shape).numel(), device=device).reshape(*shape)
    row, time = place // shape[-1], place % shape[-1]

    def outputs(filled: Tensor, watched: Tensor, seed: int = 0) -> list[Tensor]:
        rows = TensorDict(batch_size=shape)
        for key, (one, other) in pairs.items():
            rows.set(key, select_rows(filled, one.expand(*shape, *one.shape), other))
        if "is_init" in pairs:
            rows.set("is_init", (time == 0).unsqueeze(-1))
        _generator(device).manual_seed(seed)
        # A recurrent module is trusted with its own state, and in this mode takes each step on its own.
        with set_recurrent_mode(not state_keys(network)):
            network.get_dist(rows) if hasattr(network, "get_dist") else network(rows)
        written = (value for key, value in rows.items(True, True) if key not in pairs)
        return [each[watched] for each in written if torch.is_tensor(each) and each.is_floating_point()]

    # Irregular, and with another share in each row, for the sake of attention without positions.
    scattered, everywhere = (time * (time + 1) // 2 + row) % 3 != 1, place >= 0
    found = outputs(scattered, scattered)
    if not _differ(found, [each[:1] for each in found], SLIGHT):
        return NOTHING
    if _differ(found, outputs(everywhere, scattered), SLIGHT):
        first = place == place.numel() - shape[-1]
        return OTHER_STEPS if _differ(outputs(first, first), outputs(everywhere, first), SLIGHT) else THE_PAST
    # What is left depends on the place alone: a code of the time, or else noise or a row's own weights.
    along = outputs(everywhere, row == 0)
    is_noisy = _differ(along, outputs(everywhere, row == 0, seed=1), 0)
    return THE_PAST if not is_noisy and _differ(along, [each[:1] for each in along], PLAIN) else NOTHING


def _two_values(values: Tensor) -> tuple[Tensor, Tensor]:
    differs = (values != values[0]).reshape(len(values), -1).any(-1)
    return values[0], values[differs.int().argmax()]


def _differ(ones: list[Tensor], others: list[Tensor], tolerance: float) -> bool:
    """Each number has a scale of its own, since a masked logit may be huge or infinite."""
    for one, other in zip(ones, others, strict=True):
        one, other = one.nan_to_num(0, 0, 0), other.nan_to_num(0, 0, 0)
        if ((one - other).abs() > tolerance * (one.abs() + one.abs().median().clamp(max=100) + 0.1)).any():
            return True
    return False


def _generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@contextmanager
def _undisturbed(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Leaves the random stream and any running statistics as they were."""
    stream = _generator(device).get_state()
    try:
        with evaluating(network):
            yield
    finally:
        _generator(device).set_state(stream)
