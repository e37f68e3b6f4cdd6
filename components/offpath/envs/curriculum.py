"""The input length of the algorithmic tasks, which rises as the policy masters it."""

import torch
from torch import Tensor, nn

MAX_LEVEL = 30


class Curriculum(nn.Module):
    """One level for a whole batch of envs. It rises by one after `window` successes in a row.

    Only episodes begun at the current level count, so a batch cannot climb twice on one level's results.
    """

    level: Tensor
    streak: Tensor

    def __init__(self, level: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.register_buffer("level", torch.tensor(level))
        self.register_buffer("streak", torch.tensor(0))

    def record(self, finished: Tensor, solved: Tensor, levels: Tensor) -> None:
        """Count the `finished` episodes, in the order of their envs."""
        counted = finished & (levels == self.level)
        successes = self.streak + (counted & solved).cumsum(0)
        streaks = successes - torch.where(counted & ~solved, successes, 0).cummax(0).values
        promoted = (streaks >= self.window).any()
        self.level = (self.level + promoted).clamp(max=MAX_LEVEL)
        self.streak = torch.where(promoted, 0, streaks[-1])
