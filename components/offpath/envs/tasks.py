"""The algorithmic tasks."""

import torch
from torch import Tensor

from offpath.envs.algorithmic import DOWN, LEFT, MAX_LENGTH, RIGHT, UP, AlgorithmicEnv
from offpath.envs.curriculum import MAX_LEVEL


class Copy(AlgorithmicEnv):
    """Write out a tape of symbols, seeing one cell at a time.

    "observation" is the symbol under the read head, 0 to 4, or 5 off the tape. "previous_action" is 20 at
    an episode's start. An action is move + 2 · (write + 2 · symbol), with move 0 for left and 1 for right.
    A right symbol earns 1. A wrong one costs 0.5 and running out of time costs 1; both end the episode.

    Examples:
        >>> env = Copy(batch_size=2, level=5)
        >>> def echo(tensordict):
        ...     action = env.action_index(move=1, write=1, symbol=tensordict["observation"])
        ...     return tensordict.set("action", action)
        >>> env.rollout(5, echo)["next", "reward"].sum((1, 2))
        tensor([5., 5.])
    """

    base = 5

    def _target(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return symbols[:, 0], length

    def _script(self, clock: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return torch.full_like(clock, RIGHT), clock < length


class DuplicatedInput(AlgorithmicEnv):
    """Write one symbol of each pair on a tape such as 3 3 0 0 4 4. The rules are `Copy`'s."""

    base = 5

    def _input(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return symbols[..., ::2].repeat_interleave(2, dim=-1), 2 * (length // 2).clamp(min=1)

    def _target(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return symbols[:, 0, ::2], length // 2

    def _script(self, clock: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return torch.full_like(clock, RIGHT), clock % 2 == 0


class RepeatCopy(AlgorithmicEnv):
    """Write the tape forwards, backwards and forwards again. The rules are `Copy`'s."""

    base = 5
    promotion_window = 50

    def _target(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        place, length = torch.arange(3 * MAX_LENGTH, device=self.device), length[:, None]
        cell = torch.where(place // length == 1, 2 * length - 1 - place, place % length)
        return symbols[:, 0].gather(1, cell), 3 * length[:, 0]

    def _script(self, clock: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        # The head turns on the blank at each end, and writes nothing there.
        returning = (clock >= length) & (clock <= 2 * length)
        return torch.where(returning, LEFT, RIGHT), (clock + 1) % (length + 1) != 0


class Reverse(AlgorithmicEnv):
    """Write a tape of two symbols backwards. The rules are `Copy`'s."""

    base = 2
    first_level = 1
    promotion_window = 50

    def _target(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        cell = length[:, None] - 1 - torch.arange(MAX_LENGTH, device=self.device)
        return symbols[:, 0].gather(1, cell.clamp(min=0)), length

    def _script(self, clock: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return torch.where(clock < length, RIGHT, LEFT), clock > length


class ReversedAddition(AlgorithmicEnv):
    """Add the two rows of a grid in base 3, lowest digit first, and write a last carry unless it is 0.

    The rules are `Copy`'s, with four moves: 0 left, 1 right, 2 up and 3 down.
    """

    base = 3
    rows = 2

    def _target(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        # 3³³ fits in 64 bits, so the numbers can be added whole.
        powers = self.base ** torch.arange(MAX_LENGTH + 1, device=self.device)
        overflow = self.base**length
        total = ((symbols * powers[:-1]).sum(-1) % overflow[:, None]).sum(-1)
        return total[:, None] // powers % self.base, length + (total >= overflow)

    def _time_limit(self, length: Tensor, target_length: Tensor) -> Tensor:
        return self.rows * length + 4

    def _script(self, clock: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        # Down one column and up the next.
        column = clock // self.rows
        writes = (clock % self.rows == self.rows - 1) | (column >= length)
        return torch.where(writes, RIGHT, torch.where(column % 2 == 0, DOWN, UP)), writes


class ReversedAddition3(ReversedAddition):
    """The sum of three rows. The time limit is 3n + 4 steps: Gym's 2n + 4 was too few to read the input."""

    rows = 3


class HardReversedAddition(ReversedAddition):
    """`ReversedAddition` with 30 to 32 digits from the start."""

    first_level = MAX_LEVEL
