"""The policy in a run's folder."""

from pathlib import Path

import torch
from tensordict.nn import TensorDictModuleBase

from offpath_bench.algorithms.blueprint import Blueprint, Builder
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support.errors import UserError
from offpath_bench.support.weights import load_weights


def load(path: Path, device: str, builder: Builder | None) -> TensorDictModuleBase:
    folder = RunFolder(path)
    cell = folder.stored_run().cell
    if not folder.has_policy():
        raise UserError(
            f"{folder.policy_path} is gone or damaged. To train it again, delete {folder.result_path.name} "
            "beside it, and repeat the command that made it"
        )
    # A name in a stored file must not decide what code runs.
    if builder is None and cell.algorithm not in ALGORITHMS:
        raise UserError(
            f"{path} was trained by {cell.algorithm}; pass that function as `builder`, or with --builder"
        )
    task = folder.stored_task()
    policy = Blueprint(cell.algorithm, task, cell.options, cell.updates).blank_policy(
        torch.device(device), builder
    )
    load_weights(policy, folder.policy_path)
    return policy
