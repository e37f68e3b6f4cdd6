"""The maths of both papers, on plain tensors."""

from offpath.functional.bcq import allowed_actions, candidate_value, gaussian_kl, perturb
from offpath.functional.paths import path_returns
from offpath.functional.pcl import pcl_losses
from offpath.functional.soft import soft_value

__all__ = [
    "allowed_actions",
    "candidate_value",
    "gaussian_kl",
    "path_returns",
    "pcl_losses",
    "perturb",
    "soft_value",
]
