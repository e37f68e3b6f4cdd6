"""The update of Path Consistency Learning."""

from torch import Tensor


def pcl_losses(residual: Tensor, path_log_prob: Tensor, clip: float | None = None) -> tuple[Tensor, Tensor]:
    """The policy's and the value's loss for each path, whose gradients are the paper's update, negated.

        policy:  -C · Σ_j γ^j log π_j, with C held constant
        value:   C² / 2

    The residual C must carry the gradient of V alone, and `path_log_prob` that of π: the gradient of C² / 2
    in π would have a further factor τ. With `clip`, C is limited to ± that in both gradients, which makes
    the value's loss Huber's.

    Examples:
        >>> import torch
        >>> pcl_losses(torch.tensor([1.0, 4.0]), torch.tensor([-0.5, -0.5]), clip=2.0)
        (tensor([0.5000, 1.0000]), tensor([0.5000, 6.0000]))
    """
    step = residual.detach() if clip is None else residual.detach().clamp(-clip, clip)
    return -step * path_log_prob, step * (residual - step / 2)
