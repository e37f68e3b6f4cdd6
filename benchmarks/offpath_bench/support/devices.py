"""The hardware that a command uses."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from offpath_bench.support.errors import UserError

if TYPE_CHECKING:
    import torch

# Each worker holds its own copy of torch and of a dataset.
MAX_DEFAULT_WORKERS = 8
WORKERS_PER_GPU = 4


def resolve_devices(name: str) -> list[str]:
    """The torch devices for "auto", "cpu", "cuda" or "cuda:N"."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]{1,6}))?", name)
    if not match:
        raise UserError(f"--device must be auto, cpu, cuda or cuda:N, got {name!r}")
    if name == "cpu":
        return [name]
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if chosen := [f"cuda:{index}" for index in range(gpus) if match[1] is None or index == int(match[1])]:
        return chosen
    if name == "auto":
        return ["cpu"]
    found = f"only {gpus} CUDA device(s), counted from 0" if gpus else "no CUDA device; use --device cpu"
    raise UserError(f"--device {name}: torch {torch.__version__} finds {found}")


def loading_device(name: "str | torch.device") -> "torch.device":
    """A trained policy runs on any of torch's devices, and not only on those that train."""
    import torch

    with suppress(RuntimeError, TypeError):
        if (device := torch.device(name)).type == "cuda":
            resolve_devices(str(device))
        return device
    return torch.device(resolve_devices(str(name))[0])


def gpu_bytes(devices: Sequence[str]) -> float | None:
    """The smallest GPU's memory: None for a CPU, and unlimited for the "cuda" of a cluster's unseen nodes."""
    if devices[0] in ("cpu", "cuda"):
        return None if devices[0] == "cpu" else float("inf")
    import torch

    return min(torch.cuda.get_device_properties(each).total_memory for each in devices)


def cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def default_workers(devices: list[str]) -> int:
    """On GPUs, each worker has two cores or more for its simulators."""
    if devices == ["cpu"]:
        return min(cores(), MAX_DEFAULT_WORKERS)
    return max(min(cores() // 2, WORKERS_PER_GPU * len(devices)), len(devices))


def hardware_name(device: "torch.device") -> str:
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities()['cpu_name']} ({torch.backends.cpu.get_cpu_capability()})"


def use_one_thread() -> None:
    """Sums then have one order, so that results do not depend on the number of cores."""
    import torch

    torch.set_num_threads(1)
