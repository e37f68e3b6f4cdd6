"""The policy in a run's folder."""

from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from offpath_bench.algorithms.blueprint import Blueprint, Builder, StandardizedPolicy
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.learned import Arrays, read_arrays
from offpath_bench.runs.run import Run, with_masks_of
from offpath_bench.support.devices import loading_device
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task


def load(path: Path, device: str, builder: Builder | None) -> TensorDictModuleBase:
    folder = RunFolder(path)
    run = loadable_run(folder, builder)
    blueprint = blueprint_of(run, with_masks_of(run.cell.dataset, folder.stored_task()))
    return policy_with(read_arrays(folder.policy_path), blueprint, loading_device(device), builder)


def loadable_run(folder: RunFolder, builder: Builder | None) -> Run:
    run = folder.stored_run()
    if not folder.has_policy():
        raise UserError(
            f"{folder.policy_path} is gone or damaged. To train it again, delete {folder.result_path.name} "
            "beside it, and repeat the command that made it"
        )
    # A name in a stored file must not decide what code runs.
    if builder is None and run.cell.algorithm not in ALGORITHMS:
        raise UserError(
            f"{folder.path} was trained by {run.cell.algorithm}; "
            "pass that function as `builder`, or with --builder"
        )
    return run


def blueprint_of(run: Run, task: Task) -> Blueprint:
    return Blueprint(run.cell.algorithm, task, run.cell.options, run.cell.updates)


def policy_with(
    weights: Arrays, blueprint: Blueprint, device: torch.device, builder: Builder | None
) -> TensorDictModuleBase:
    policy = blueprint.blank_policy(device, builder)
    policy.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    if blueprint.task.mask_size:
        policy.register_forward_pre_hook(_check_mask, with_kwargs=True)
    return policy


def _check_mask(policy: StandardizedPolicy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A hook, since the policies of a training are traced and batched, and cannot branch on a value."""
    rows: TensorDictBase = args[0] if args else kwargs["tensordict"]
    if (mask := rows.get("action_mask", None)) is None:
        return
    shape = (*policy.batch_shape(rows), policy.mask_size)
    if mask.dtype != torch.bool or mask.shape != shape:
        raise ValueError(
            f"'action_mask' must be torch.bool of shape {shape}, got {mask.dtype} of {tuple(mask.shape)}"
        )
    if (empty := ~mask.any(-1)).any():
        raise ValueError(f"'action_mask' allows no action in row {empty.flatten().nonzero()[0].item()}")
