"""The input length of the algorithmic tasks, which rises as the policy masters it."""

import torch
from torch import Tensor, nn

MAX_LEVEL = 30


class Curriculum(nn.Module):
    """One level for a whole batch of envs. It rises by one after `window` successes in a row.

    Episodes are counted in rounds of one from each env, in the envs' order. In the order of their ends,
    the successes would come together, since failures are shorter.
    """

    level: Tensor
    streak: Tensor
    round: Tensor
    reported: Tensor
    solved: Tensor

    def __init__(self, level: int, window: int, envs: int) -> None:
        super().__init__()
        self.window = window
        for name, value in (("level", level), ("streak", 0), ("round", 0)):
            self.register_buffer(name, torch.tensor(value))
        for name in ("reported", "solved"):
            self.register_buffer(name, torch.zeros(envs, dtype=torch.bool))

    def record(self, finished: Tensor, solved: Tensor, rounds: Tensor) -> None:
        """Note the `finished` episodes. Each env's first one that began in the current round counts."""
        counted = finished & (rounds == self.round) & ~self.reported
        self.solved, reported = torch.where(counted, solved, self.solved), self.reported | counted
        complete = reported.all()
        successes = self.streak + self.solved.cumsum(0)
        streaks = successes - torch.where(self.solved, 0, successes).cummax(0).values
        promoted = complete & (streaks >= self.window).any()
        self.level = (self.level + promoted).clamp(max=MAX_LEVEL)
        self.streak = torch.where(complete, streaks[-1] * ~promoted, self.streak)
        self.round, self.reported = self.round + complete, reported & ~complete

    def abandon_round(self, when: Tensor) -> None:
        """Forget an unfinished round, which holds the shortest episodes alone."""
        self.reported = self.reported & ~when
