"""The log-probability of stored actions under any usual policy."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import (
    CompositeDistribution,
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TensorDictModuleBase,
)
from torch import Tensor
from torch.distributions import Categorical, Distribution

from offpath.data.choices import ChoiceLayout
from offpath.data.entries import entry, require_shape, stored_head_key
from offpath.data.guard import Guard
from offpath.modules.distributions import Choices
from offpath.modules.support import TORCHRL_ONE_HOT, check_support
from offpath.modules.wiring import stages


def leaner(distribution: Distribution, actor: TensorDictModuleBase, outputs: TensorDictBase) -> Distribution:
    """The same distribution, by a single log-softmax if it is a plain `Categorical` of logits in `outputs`.

    Torch's normalises the logits in their own precision, and its backward pass copies them several times.
    """
    sampler = stages(actor)[-1]
    if (
        type(distribution) is Categorical
        and type(actor).get_dist is ProbabilisticTensorDictSequential.get_dist
        and getattr(type(sampler), "get_dist", None) is ProbabilisticTensorDictModule.get_dist
        and sampler.distribution_class is Categorical
        and list(sampler.dist_keys) == ["logits"]
    ):
        logits = entry(outputs, sampler.in_keys[0])
        return Choices(logits, ChoiceLayout((logits.shape[-1],), False, ()))
    return distribution


def stored_log_prob(
    distribution: Distribution, stored: TensorDictBase, action_key: NestedKey, guard: Guard | None = None
) -> Tensor:
    """log π of each step's action, summed over heads and dimensions, in the batch's shape."""
    if isinstance(distribution, CompositeDistribution):
        # Head by head, so that TensorDict's global aggregation setting does not matter.
        heads = [
            stored_log_prob(head, stored, stored_head_key(name, action_key), guard)
            for name, head in distribution.dists.items()
        ]
        return torch.stack(heads).sum(0)
    action = stored_action(stored, action_key, _action_shapes(distribution))
    if guard is not None:
        check_support(guard, action_key, action, distribution)
    log_prob = distribution.log_prob(action)
    if log_prob.shape[: stored.ndim] != stored.shape:
        raise ValueError(
            f"the log-probability of {action_key!r} has shape {tuple(log_prob.shape)}, "
            f"which does not start with the batch's {tuple(stored.shape)}"
        )
    return log_prob if log_prob.ndim == stored.ndim else log_prob.flatten(stored.ndim).sum(-1)


def stored_action(stored: TensorDictBase, key: NestedKey, shapes: Sequence[tuple[int, ...]]) -> Tensor:
    """The action in one of `shapes`. A single number a step may come as [*batch] or [*batch, 1]."""
    action = entry(stored, key)
    if tuple(action.shape) in shapes:
        return action
    single = (tuple(stored.shape), (*stored.shape, 1))
    if tuple(action.shape) in single and shapes[0] in single:
        return action.reshape(shapes[0])
    return require_shape(key, action, shapes[0])


def _action_shapes(distribution: Distribution) -> list[tuple[int, ...]]:
    if isinstance(distribution, Choices):
        return distribution.stored_shapes()
    if isinstance(distribution, TORCHRL_ONE_HOT):
        return [(*distribution.batch_shape, distribution.num_samples)]
    return [(*distribution.batch_shape, *distribution.event_shape)]
