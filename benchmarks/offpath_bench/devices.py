"""The hardware that a command uses."""

import os
import re

from offpath_bench.errors import UserError

# Each worker holds its own copy of torch and of a dataset.
MAX_DEFAULT_WORKERS = 8


def resolve_device(name: str) -> str:
    """The torch device for "auto", "cpu", "cuda" or "cuda:N"."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", name)
    if not match:
        raise UserError(f"--device must be auto, cpu, cuda or cuda:N, got {name!r}")
    if name == "cpu":
        return name
    import torch

    gpus, index = torch.cuda.device_count() if torch.cuda.is_available() else 0, int(match[1] or 0)
    if index < gpus:
        return f"cuda:{index}"
    if name == "auto":
        return "cpu"
    found = f"only {gpus} CUDA device(s), counted from 0" if gpus else "no CUDA device; use --device cpu"
    raise UserError(f"--device {name}: torch {torch.__version__} finds {found}")


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_DEFAULT_WORKERS)


def use_one_thread() -> None:
    """Sums then have one order, so that results do not depend on the number of cores."""
    import torch

    torch.set_num_threads(1)
