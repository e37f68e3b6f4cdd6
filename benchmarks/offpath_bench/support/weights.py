"""A module's weights as a NumPy archive of plain arrays, which cannot run code when it is read."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from offpath_bench.support.files import replacing


def save_weights(weights: dict[str, torch.Tensor], path: Path) -> None:
    arrays: dict[str, Any] = {name: tensor.cpu().numpy() for name, tensor in weights.items()}
    with replacing(path) as scratch:
        np.savez_compressed(scratch, **arrays)


def load_weights(module: nn.Module, path: Path) -> None:
    with np.load(path, allow_pickle=False) as arrays:
        module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
