"""The parts of Batch-Constrained Q-learning."""

import torch
from torch import Tensor


def candidate_value(qvalues: Tensor, min_q_weight: float | Tensor) -> Tensor:
    """max_i [λ min_j Q_j(a_i) + (1 - λ) max_j Q_j(a_i)], from `qvalues` of shape [..., candidates, critics].

    Examples:
        >>> candidate_value(torch.tensor([[0.0, 8.0], [3.0, 3.0]]), min_q_weight=0.75)
        tensor(3.)
    """
    if qvalues.ndim < 2:
        raise ValueError(f"qvalues must have shape [..., candidates, critics], got {tuple(qvalues.shape)}")
    return (min_q_weight * qvalues.amin(-1) + (1 - min_q_weight) * qvalues.amax(-1)).amax(-1)


def perturb(action: Tensor, shift: Tensor, low: Tensor, high: Tensor, max_perturbation: float) -> Tensor:
    """clip(a + Φ · (high - low) / 2 · tanh(shift), low, high).

    Examples:
        >>> low, high = torch.tensor([0.0, -1.0]), torch.tensor([100.0, 1.0])
        >>> perturb(torch.tensor([50.0, 1.0]), torch.tensor([99.0, 99.0]), low, high, 0.05)
        tensor([52.5000,  1.0000])
    """
    if shift.shape != action.shape:
        raise ValueError(f"shift has shape {tuple(shift.shape)}, and the action {tuple(action.shape)}")
    return torch.clamp(action + max_perturbation / 2 * (high - low) * shift.tanh(), low, high)


def gaussian_kl(loc: Tensor, scale: Tensor) -> Tensor:
    """KL(N(loc, scale²) ‖ N(0, 1)), for each element."""
    return (loc.square() + scale.square() - 1) / 2 - scale.log()


def allowed_actions(logits: Tensor, threshold: float | Tensor) -> Tensor:
    """Whether G(a) / max G > threshold, for G = softmax(logits) over the last dimension.

    Examples:
        >>> allowed_actions(torch.tensor([0.7, 0.25, 0.05]).log(), threshold=0.3)
        tensor([ True,  True, False])
    """
    # In logarithms, a threshold of 0 allows an action whose probability underflows.
    return logits - logits.amax(-1, keepdim=True) > (logits.new_zeros(()) + threshold).log()
