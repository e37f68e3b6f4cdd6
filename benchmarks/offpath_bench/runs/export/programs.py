"""A policy as a module of plain tensors, and that module on the user's own columns."""

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from offpath import ConditionalVAE
from offpath.modules.bcq_policy import BCQPolicy
from offpath_bench.algorithms.blueprint import StandardizedPolicy
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.runs.export.checks import Checks
from offpath_bench.runs.export.columns import action_values
from offpath_bench.runs.export.encoder import Encoder
from offpath_bench.tasks.spaces import Actions, Spaces


class TensorPolicy(nn.Module):
    def __init__(self, policy: StandardizedPolicy, actions: Actions) -> None:
        super().__init__()
        self.policy, self.actions = policy, actions
        self.low, self.high = (nn.Buffer(torch.tensor(bound)) for bound in (actions.low, actions.high))

    @property
    def noise_shape(self) -> tuple[int, ...] | None:
        """Of one row's standard normal draws, for a policy that samples."""
        inner = self.policy.policy
        if isinstance(inner, BCQPolicy):
            return inner.num_candidates, inner.proposal.vae.latent_dim
        return (inner.latent_dim,) if isinstance(inner, ConditionalVAE) else None

    def forward(
        self, observation: Tensor, noise: Tensor | None = None, mask: Tensor | None = None, **images: Tensor
    ) -> Tensor:
        inner = self.policy.policy
        rows = TensorDict(
            {"observation": self.policy.standardized(observation), **images}, observation.shape[:1]
        )
        if mask is not None:
            rows["action_mask"] = mask
        if isinstance(inner, ConditionalVAE):
            action = inner.sample(rows, noise)
        else:
            action = inner(rows if noise is None else rows.set("candidate_noise", noise))["action"]
        # Rounding may carry an action a little past its bound.
        return action if self.actions.choices else action.clamp(self.low, self.high)


class EncodedPolicy(nn.Module):
    """Takes the logs' columns, refuses what the logs could not have held, and answers as they do."""

    def __init__(self, plain: TensorPolicy, logs: LogsRecipe, for_onnx: bool) -> None:
        super().__init__()
        self.plain, self.for_onnx = plain, for_onnx
        self.encoder = Encoder(logs.observation_names, logs.encoding) if logs.observation_names else None
        values = action_values(logs.encoding)
        self.values = None if values is None else nn.Buffer(torch.from_numpy(values))

    def forward(self, observation: Tensor, noise: Tensor | None = None, **images: Tensor) -> Tensor:
        checks = Checks(self.for_onnx)
        return self._answer(self.plain(self._encoded(observation, checks), noise, **images), checks)

    def _encoded(self, observation: Tensor, checks: Checks) -> Tensor:
        return observation if self.encoder is None else self.encoder(observation, checks)

    def _answer(self, action: Tensor, checks: Checks) -> Tensor:
        return checks.passed(action if self.values is None else self.values.index_select(0, action))


class MaskedPolicy(EncodedPolicy):
    def forward(self, observation: Tensor, action_mask: Tensor, **images: Tensor) -> Tensor:  # type: ignore[override]
        checks, allowed = Checks(self.for_onnx), action_mask.bool()
        encoded = self._encoded(observation, checks)
        checks.refuse(~allowed.any(-1), "a row of action_mask allows no action")
        action = self.plain(encoded, mask=allowed, **images)
        # The policy of a user's own algorithm may not read the mask.
        checks.refuse(
            ~allowed.gather(-1, action[:, None]), "the policy chose an action that action_mask forbids"
        )
        return self._answer(action, checks)


class ImagesFirst(nn.Module):
    """Takes each image, and then the inputs of `inner`, but no observation if there are only images."""

    def __init__(self, inner: nn.Module, spaces: Spaces) -> None:
        super().__init__()
        self.inner, self.keys, self.has_vector = inner, list(spaces.image_shapes), spaces.vector_size > 0

    def forward(self, *inputs: Tensor) -> Tensor:
        images, others = inputs[: len(self.keys)], inputs[len(self.keys) :]
        if not self.has_vector:
            others = (torch.zeros(images[0].shape[0], 0), *others)
        return self.inner(*others, **dict(zip(self.keys, images, strict=True)))
