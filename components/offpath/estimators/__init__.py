"""Value estimators: a TensorDict in, targets out."""

from offpath.estimators.base import Estimators
from offpath.estimators.batch_constrained import BatchConstrainedEstimator
from offpath.estimators.soft_path import SoftPathEstimator

__all__ = ["BatchConstrainedEstimator", "Estimators", "SoftPathEstimator"]
