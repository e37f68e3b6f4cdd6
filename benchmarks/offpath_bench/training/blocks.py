"""Random draws for many updates at once, so that an update itself launches nothing for each member."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch

from offpath_bench.support.seeding import stream_seed

T = TypeVar("T")

MAX_UPDATES = 100
# Of one member.
MAX_NUMBERS = 2_000_000


def block_length(numbers_per_update: int) -> int:
    return min(max(MAX_NUMBERS // numbers_per_update, 1), MAX_UPDATES)


def block_generator(seed: int, stream: str, block: int, device: torch.device) -> torch.Generator:
    """A block needs nothing of those before it, so a checkpoint holds no more than the number of updates."""
    return torch.Generator(device).manual_seed(stream_seed(seed, stream, block))


class Blocks(Generic[T]):
    """The draw of each update, counted from 0, from a function that gives those of a numbered block."""

    def __init__(self, length: int) -> None:
        self.length, self.number = length, -1
        self.draws: Sequence[T] = ()

    def get(self, update: int, draw_block: Callable[[int], Sequence[T]]) -> T:
        number, place = divmod(update, self.length)
        if number != self.number:
            self.number, self.draws = number, draw_block(number)
        return self.draws[place]
