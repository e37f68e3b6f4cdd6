"""From the networks' outputs at each step to the terms of PCL and of Unified PCL."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from offpath.data.boundaries import behind
from offpath.estimators.path_batch import PathBatch
from offpath.functional import path_returns, pcl_losses
from offpath.objectives.base import Terms
from offpath.objectives.reduction import Reduction

OUT_KEYS = ("loss_actor", "loss_value", "residual", "pred_value", "log_prob", "path_length")
ESTIMATOR_SETTINGS = (
    "temperature",
    "path_length",
    "time_dim",
    "sequence_model",
    "compare_observations",
    "loss_mask_key",
    "optional_observations",
    "check_actions",
)


def path_terms(
    loss: LossModule,
    batch: TensorDictBase,
    paths: PathBatch,
    *,
    reward: Tensor,
    log_prob: Tensor,
    value: Tensor,
    end_value: Tensor,
) -> Terms:
    """`OUT_KEYS` and "td_error", under the settings of `loss`. `end_value` is V after each step."""
    # Under front padding several paths start at a step, so they lie along a last dimension.
    padded, zeros = loss.front_padding, torch.zeros_like(reward)
    target = loss.value_estimator.path_targets(
        reward, log_prob.detach(), end_value, paths.continues, every_length=padded
    )
    path_log_prob = path_returns(
        log_prob, zeros, paths.continues, loss.gamma, loss.path_length, every_length=padded
    )
    if not padded:
        target, path_log_prob = target.unsqueeze(-1), path_log_prob.unsqueeze(-1)
    scale = _path_scales(paths, loss.gamma, target)
    residual = torch.where(scale > 0, scale * (target - value.unsqueeze(-1)), 0)
    of_actor, of_value = pcl_losses(residual, scale * path_log_prob, loss.clip_residual)

    reduce, restore = Reduction.of(loss, batch, paths.restore(paths.starts)), paths.restore
    squared = restore(residual[..., -1].detach().square())
    return {
        "loss_actor": reduce.term(restore(of_actor.sum(-1))),
        "loss_value": reduce.term(restore(loss.critic_coeff * of_value.sum(-1))),
        "residual": reduce.metric(squared).sqrt(),
        "pred_value": reduce.metric(restore(value)),
        "log_prob": reduce.metric(restore(log_prob)),
        "path_length": reduce.metric(path_lengths(paths, loss.path_length, reward)),
        "td_error": reduce.each(squared),
    }


def path_lengths(paths: PathBatch, longest: int, like: Tensor) -> Tensor:
    """The steps of the path that starts at each row, in the caller's shape."""
    zeros = torch.zeros_like(like)
    return paths.restore(path_returns(zeros + 1, zeros, paths.continues, 1.0, longest))


def with_metrics(terms: Terms, name: str) -> tuple[Tensor, Terms]:
    return terms[name], {key: value for key, value in terms.items() if not key.startswith("loss")}


def _path_scales(paths: PathBatch, gamma: Tensor, like: Tensor) -> Tensor:
    """The factor on each path's residual: 1 for a whole path, γ^k for a prefix k steps short of it."""
    shortfall = torch.arange(like.shape[-1] - 1, -1, -1, device=like.device)
    first = paths.starts & ~behind(paths.linked)
    used = torch.where(shortfall == 0, paths.starts.unsqueeze(-1), first.unsqueeze(-1))
    return used * gamma.to(like.dtype) ** shortfall
