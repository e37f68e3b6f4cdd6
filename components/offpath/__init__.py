"""TorchRL losses for learning from data that another policy collected."""

from offpath.data import EpisodeReplayBuffer
from offpath.estimators import BatchConstrainedEstimator, Estimators, SoftPathEstimator
from offpath.modules import ConditionalVAE
from offpath.objectives.anchored_pcl import AnchoredPCLLoss
from offpath.objectives.bcq import BCQLoss
from offpath.objectives.discrete_bcq import DiscreteBCQLoss
from offpath.objectives.kl_budget import KLBudgetTuner
from offpath.objectives.no_targets import NoTargetUpdate
from offpath.objectives.pcl import PCLLoss
from offpath.objectives.unified_pcl import UnifiedPCLLoss

__all__ = [
    "AnchoredPCLLoss",
    "BCQLoss",
    "BatchConstrainedEstimator",
    "ConditionalVAE",
    "DiscreteBCQLoss",
    "EpisodeReplayBuffer",
    "Estimators",
    "KLBudgetTuner",
    "NoTargetUpdate",
    "PCLLoss",
    "SoftPathEstimator",
    "UnifiedPCLLoss",
]
