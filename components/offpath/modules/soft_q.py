"""The policy and the value that one Q network implies."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase, TensorDictSequential
from torch import Tensor
from torchrl.envs import ExplorationType, exploration_type

from offpath.data.choices import ChoiceLayout
from offpath.data.entries import entry, require_shape
from offpath.functional.soft import soft_value_and_policy
from offpath.modules.distributions import Choices
from offpath.modules.specs import ACTION_MASK_KEY


def action_scores(
    tensordict: TensorDictBase, key: NestedKey, layout: ChoiceLayout | None
) -> tuple[Tensor, ChoiceLayout]:
    """One number an action as [*batch, actions], with its layout.

    Without a layout, [*batch, n] is one head and [*batch, H, n] is H heads, whose actions are indices.
    """
    scores = entry(tensordict, key)
    event = tuple(scores.shape[tensordict.ndim :])
    if not event:
        raise ValueError(f"{key!r} has the batch's shape {tuple(scores.shape)}; it needs one entry an action")
    flat = scores.flatten(tensordict.ndim)
    layout = layout or ChoiceLayout((event[-1],) * (flat.shape[-1] // event[-1]), False, event[:-1])
    if flat.shape[-1] != sum(layout.sizes):
        require_shape(key, scores, (*tensordict.shape, sum(layout.sizes)))
    return flat, layout


def permitted(tensordict: TensorDictBase, mask_key: NestedKey, scores: Tensor) -> Tensor | None:
    """The action mask in the shape of `scores`, if there is one."""
    mask = tensordict.get(mask_key, None)
    if mask is None:
        return None
    return require_shape(mask_key, mask.reshape(*tensordict.shape, -1), scores.shape).bool()


class SoftChoices(Choices):
    """π = softmax(Q / τ), and as `value` V = τ · logsumexp(Q / τ), summed over the heads, as [*batch, 1]."""

    def __init__(
        self, qvalues: Tensor, temperature: Tensor, layout: ChoiceLayout, mask: Tensor | None
    ) -> None:
        super().__init__(qvalues, layout, mask)
        solved = [soft_value_and_policy(head, temperature) for head in self.heads]
        self.value = torch.stack([value for value, _ in solved], dim=-1).sum(-1, keepdim=True)
        self.heads = tuple(log_policy for _, log_policy in solved)

    def log_probs(self) -> Sequence[Tensor]:
        return self.heads


class SoftmaxHead(TensorDictModuleBase):
    """π = softmax(Q / τ) for each head of the action."""

    temperature: Tensor

    def __init__(self, temperature: Tensor, layout: ChoiceLayout | None) -> None:
        super().__init__()
        self.in_keys, self.out_keys = ["action_value"], ["action"]
        self.register_buffer("temperature", temperature)
        self.layout = layout
        self.mask_key: NestedKey = ACTION_MASK_KEY

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        choices = self.get_dist(tensordict)
        exploring = exploration_type() == ExplorationType.RANDOM
        return tensordict.set(self.out_keys[0], choices.sample() if exploring else choices.mode)

    def get_dist(self, tensordict: TensorDictBase) -> Choices:
        qvalues, layout = action_scores(tensordict, self.in_keys[0], self.layout)
        return Choices(qvalues / self.temperature, layout, permitted(tensordict, self.mask_key, qvalues))

    def implied(self, tensordict: TensorDictBase) -> SoftChoices:
        """The same policy with its value, which acting has no need of."""
        qvalues, layout = action_scores(tensordict, self.in_keys[0], self.layout)
        return SoftChoices(qvalues, self.temperature, layout, permitted(tensordict, self.mask_key, qvalues))


class SoftValueHead(TensorDictModuleBase):
    def __init__(self, softmax: SoftmaxHead, value_key: NestedKey) -> None:
        super().__init__()
        self.softmax = softmax
        self.in_keys = list(softmax.in_keys)
        self.out_keys = [value_key]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(self.out_keys[0], self.softmax.implied(tensordict).value)


class SoftQPolicy(TensorDictSequential):
    """A Q network followed by a `SoftmaxHead`.

    A probabilistic sequence would not do: it skips sampling when the Q network writes a greedy action.
    """

    def get_dist(self, tensordict: TensorDictBase) -> Choices:
        qvalue_network, softmax = self.module
        return softmax.get_dist(qvalue_network(tensordict))
