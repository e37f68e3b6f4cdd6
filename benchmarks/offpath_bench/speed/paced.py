"""A training that takes one iteration when asked, so that it can take turns with other work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue

import torch

from offpath_bench.runs.assembly import Assembly
from offpath_bench.training.fit import fit
from offpath_bench.training.loop import Callback, Training
from offpath_bench.training.method import Compile

# More than any benchmark takes, so that no run ends meanwhile.
UPDATES = 10**9


class _Gate(Callback):
    def __init__(self) -> None:
        self.asked, self.answers, self.left = SimpleQueue[int](), SimpleQueue[Training | None](), 0

    def on_start(self, training: Training) -> None:
        self.on_iteration(training)

    def on_iteration(self, training: Training) -> None:
        if not self.left:
            self.answers.put(training)
            self.left = self.asked.get()
        if not self.left:
            training.stop()
        self.left -= 1


@contextmanager
def paced(members: Sequence[Assembly], compile: Compile) -> Iterator[Callable[[int], Training]]:
    """`fit` in a thread that waits. The function lets it take so many iterations, and returns after them."""
    gate, seeds = _Gate(), [each.record.seed for each in members]

    def work() -> None:
        try:
            torch.set_num_threads(1)
            agents, sources = [each.agent for each in members], [each.source for each in members]
            fit(agents, sources, updates=UPDATES, callbacks=[gate], seed=seeds, compile=compile)
        finally:
            gate.answers.put(None)

    def answer() -> Training:
        if (training := gate.answers.get()) is None:
            raise future.exception() or FloatingPointError("a timed training diverged")
        return training

    def iterate(count: int) -> Training:
        gate.asked.put(count)
        return answer()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        try:
            answer()
            yield iterate
        finally:
            gate.asked.put(0)
