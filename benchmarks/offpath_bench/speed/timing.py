"""Timing pieces of work against each other, and the least time that their arithmetic needs."""

import time
from collections.abc import Callable, Mapping
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from offpath.modules.dense import dense

# Does a piece of work so many times.
Work = Callable[[int], object]

TURN_SECONDS = 0.25
MIN_TURNS = 3


def repeated(once: Callable[[], object]) -> Work:
    def work(count: int) -> None:
        for _ in range(count):
            once()

    return work


def interleaved(works: Mapping[str, Work], seconds: float, device: torch.device) -> dict[str, float]:
    """The seconds of each: a median over short turns, so that a change in the load affects all alike."""
    counts = {}
    for name, work in works.items():
        # An optimiser makes its state, and an update is recorded, in the first call.
        work(1)
        counts[name] = max(int(min(TURN_SECONDS, seconds) / _turn(work, 1, device)), 1)
    turns: list[dict[str, float]] = []
    deadline = time.perf_counter() + seconds * len(works)
    while len(turns) < (MIN_TURNS if seconds else 1) or time.perf_counter() < deadline:
        turns.append({name: _turn(work, counts[name], device) for name, work in works.items()})
    return {name: median(turn[name] for turn in turns) for name in works}


def flops(work: Work) -> int:
    """Those of the matrix products. A fused LSTM would hide its own from the counter."""
    fused = torch.backends.mkldnn.set_flags(False)
    try:
        with torch.backends.cudnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
            work(1)
    finally:
        torch.backends.mkldnn.set_flags(*fused)
    return counter.get_total_flops()


def flops_per_second(seconds: float, device: torch.device) -> float:
    """The better rate of torch's two float32 products, at a size that fills the device."""
    size = 4096 if device.type == "cuda" else 1024
    left, right = torch.randn(2, size, size, device=device)
    works = {"torch": repeated(lambda: left @ right), "dense": repeated(lambda: dense(left, right))}
    return 2 * size**3 / min(interleaved(works, seconds, device).values())


def _turn(work: Work, count: int, device: torch.device) -> float:
    started = _now(device)
    work(count)
    return (_now(device) - started) / count


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
