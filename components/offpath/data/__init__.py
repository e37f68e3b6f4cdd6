"""Reading batches and datasets: masks, path boundaries, checks and episode replay."""

from offpath.data.checks import check_dataset, check_losses
from offpath.data.episode_replay import EpisodeReplayBuffer, RandomEvictionWriter, ReturnSampler

__all__ = ["EpisodeReplayBuffer", "RandomEvictionWriter", "ReturnSampler", "check_dataset", "check_losses"]
