"""Timing pieces of work against each other, and the least time that their arithmetic needs."""

import time
from collections.abc import Callable, Mapping
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from offpath.modules.dense import dense

Work = Callable[[], object]

# An optimiser makes its state, and an update is captured, within these.
WARM_UP_CALLS = 5
TURN_SECONDS = 0.25


def interleaved(works: Mapping[str, Work], seconds: float, device: torch.device) -> dict[str, float]:
    """The seconds of one call: a median over short turns, so that a change in the load affects all alike."""
    for work in works.values():
        for _ in range(WARM_UP_CALLS):
            work()
    turns = [
        {name: _turn(work, min(TURN_SECONDS, seconds), device) for name, work in works.items()}
        for _ in range(max(round(seconds / TURN_SECONDS), 1))
    ]
    return {name: median(turn[name] for turn in turns) for name in works}


def flops(work: Work) -> int:
    """Those of the matrix products. A fused LSTM would hide its own from the counter."""
    fused = torch.backends.mkldnn.set_flags(False)
    try:
        with torch.backends.cudnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
            work()
    finally:
        torch.backends.mkldnn.set_flags(*fused)
    return counter.get_total_flops()


def flops_per_second(seconds: float, device: torch.device) -> float:
    """The better rate of torch's two float32 products, at a size that fills the device."""
    size = 4096 if device.type == "cuda" else 1024
    left, right = torch.randn(2, size, size, device=device)
    works = {"torch": lambda: left @ right, "dense": lambda: dense(left, right)}
    return 2 * size**3 / min(interleaved(works, seconds, device).values())


def _turn(work: Work, seconds: float, device: torch.device) -> float:
    started, calls = _now(device), 0
    while not calls or time.perf_counter() - started < seconds:
        work()
        calls += 1
    return (_now(device) - started) / calls


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
