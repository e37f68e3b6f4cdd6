"""The networks that `from_specs` builds."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey
from tensordict.nn import (
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TensorDictModule,
    TensorDictModuleBase,
    TensorDictSequential,
)
from torch import nn
from torchrl.data import Bounded

from offpath._settings import COUNT, POSITIVE, checked
from offpath.modules.distributions import Choices
from offpath.modules.encoders import GivenEncoder, encoded
from offpath.modules.layers import (
    ActionRange,
    FeatureMLP,
    Features,
    GaussianHead,
    LatentParameters,
    Scale,
    Table,
)
from offpath.modules.lstm import EmbeddingLSTMModule, RaggedLSTMModule
from offpath.modules.specs import ACTION_MASK_KEY, Specs, action_bounds, choice_layout, is_discrete
from offpath.modules.vae import ConditionalVAE

# Past this many states, a one-hot code of each observation would fill the memory.
MAX_ONE_HOT = 100_000


def actor_and_value(
    specs: Specs,
    hidden: Sequence[int] | None,
    recurrent: bool,
    embedding_scale: float | None = None,
    encoder: GivenEncoder = None,
) -> tuple[TensorDictModuleBase, TensorDictModuleBase]:
    """Two separate networks, or two linear heads on one LSTM."""
    spec = specs.action_spec
    if is_discrete(spec):
        layout = choice_layout(spec)
        key, size = "logits", sum(layout.sizes)
        sampler = ProbabilisticTensorDictModule(
            in_keys={"logits": key, **({"mask": ACTION_MASK_KEY} if specs.masked else {})},
            out_keys=[specs.action_key],
            distribution_class=Choices,
            distribution_kwargs={"layout": layout},
        )
    elif spec.ndim == 1 and spec.dtype.is_floating_point:
        key, size = "loc", spec.shape[0]
        endless = torch.full(spec.shape, torch.inf)
        low, high = (
            (spec.low.clone(), spec.high.clone()) if isinstance(spec, Bounded) else (-endless, endless)
        )
        sampler = GaussianHead(low, high, specs.action_key)
    else:
        raise ValueError(
            f"expected discrete actions or a vector, got {type(spec).__name__} of {tuple(spec.shape)}"
        )
    actor, value = readouts(specs, hidden, recurrent, {key: size, "state_value": 1}, embedding_scale, encoder)
    return ProbabilisticTensorDictSequential(actor, sampler).to(specs.device), value


def soft_qvalue(
    specs: Specs,
    hidden: Sequence[int] | None,
    recurrent: bool,
    temperature: float,
    embedding_scale: float | None = None,
    encoder: GivenEncoder = None,
) -> TensorDictModuleBase:
    """Q = τ · z for logits z, so that a learning rate means what it does for PCL."""
    size = sum(choice_layout(specs.action_spec).sizes)
    (logits,) = readouts(specs, hidden, recurrent, {"logits": size}, embedding_scale, encoder)
    return TensorDictSequential(logits, TensorDictModule(Scale(temperature), ["logits"], ["action_value"]))


def readouts(
    specs: Specs,
    hidden: Sequence[int] | None,
    recurrent: bool,
    sizes: dict[NestedKey, int],
    embedding_scale: float | None = None,
    encoder: GivenEncoder = None,
) -> list[TensorDictModuleBase]:
    """For each key of `sizes`, a network from the observations to a vector of that size, on one encoder."""
    shared, specs = encoded(specs, encoder)
    heads = _heads(specs, hidden, recurrent, sizes, embedding_scale)
    return heads if shared is None else [TensorDictSequential(shared, head) for head in heads]


def _heads(
    specs: Specs,
    hidden: Sequence[int] | None,
    recurrent: bool,
    sizes: dict[NestedKey, int],
    embedding_scale: float | None,
) -> list[TensorDictModuleBase]:
    if embedding_scale is not None and not recurrent:
        raise ValueError("embedding_scale is for the input of an LSTM, so it needs recurrent=True")
    if (states := max(feature.classes or 0 for feature in specs.features)) > MAX_ONE_HOT:
        if recurrent or hidden is not None or len(specs.features) > 1 or specs.features[0].shape:
            raise ValueError(
                f"an observation has {states:,} values, too many for a one-hot code. The default network is "
                "then a table, which takes that index alone, and neither `hidden` nor `recurrent`."
            )
        return [
            TensorDictModule(Table(states, size, device=specs.device), specs.observation_keys, [key])
            for key, size in sizes.items()
        ]
    hidden = _checked_sizes(((128,) if recurrent else (256, 256)) if hidden is None else hidden)
    networks: list[TensorDictModuleBase]
    if recurrent:
        trunk = _lstm_trunk(specs, hidden, embedding_scale)
        networks = [
            TensorDictSequential(trunk, TensorDictModule(nn.Linear(hidden[-1], size), ["memory"], [key]))
            for key, size in sizes.items()
        ]
    else:
        networks = [
            TensorDictModule(FeatureMLP(specs.features, hidden, size), specs.observation_keys, [key])
            for key, size in sizes.items()
        ]
    return [network.to(specs.device) for network in networks]


def action_network(specs: Specs, hidden: Sequence[int], outputs: int, out_key: NestedKey) -> TensorDictModule:
    """A network on the observations and the action: a critic, or BCQ's perturbation."""
    actions = ActionRange(*action_bounds(specs.action_spec))
    network = FeatureMLP(specs.features, _checked_sizes(hidden), outputs, actions=actions)
    return TensorDictModule(network, [*specs.observation_keys, specs.action_key], [out_key]).to(specs.device)


def action_vae(
    specs: Specs, hidden: Sequence[int], latent_dim: int | None, latent_clip: float
) -> ConditionalVAE:
    low, high = action_bounds(specs.action_spec)
    latent_dim = 2 * len(low) if latent_dim is None else checked("latent_dim", latent_dim)
    features, keys, hidden = specs.features, specs.observation_keys, _checked_sizes(hidden)
    encoder = FeatureMLP(
        features, hidden, 2 * latent_dim, actions=ActionRange(low, high), after=[LatentParameters()]
    )
    decoder = FeatureMLP(
        features, hidden, len(low), extra_inputs=latent_dim, after=[nn.Tanh(), ActionRange(low, high)]
    )
    return ConditionalVAE(
        TensorDictModule(encoder, [*keys, specs.action_key], ["loc", "scale"]),
        TensorDictModule(decoder, [*keys, "latent"], [specs.action_key]),
        latent_dim=latent_dim,
        latent_clip=latent_clip,
    ).to(specs.device)


def _lstm_trunk(specs: Specs, hidden: Sequence[int], embedding_scale: float | None) -> TensorDictModuleBase:
    """ReLU layers of all sizes but the last, which is the LSTM's."""
    *dense, units = hidden
    embed = FeatureMLP(specs.features, dense[:-1], dense[-1], after=[nn.ReLU()]) if dense else None
    features = Features(specs.features)
    width = dense[-1] if dense else features.width
    if embedding_scale is None:
        lstm = RaggedLSTMModule(width, units, in_key="embedding", out_key="memory")
    else:
        scale = checked("embedding_scale", embedding_scale, POSITIVE)
        lstm = EmbeddingLSTMModule(width, units, scale, in_key="embedding", out_key="memory")
    return TensorDictSequential(
        TensorDictModule(embed or features, specs.observation_keys, ["embedding"]), lstm
    )


def _checked_sizes(hidden: Sequence[int]) -> list[int]:
    if not isinstance(hidden, Sequence) or not hidden:
        raise ValueError(f"hidden must be a sequence of layer sizes, such as (128, 128), got {hidden!r}")
    return [checked("each size in hidden", size, COUNT) for size in hidden]
