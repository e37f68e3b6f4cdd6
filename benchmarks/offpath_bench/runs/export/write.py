"""Writing a policy and its metadata, as a `torch.export` program or as ONNX."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from offpath_bench.algorithms.blueprint import StandardizedPolicy
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.translation import image_names
from offpath_bench.runs.contents import Contents
from offpath_bench.runs.export.checks import name_checks
from offpath_bench.runs.export.columns import describe_columns, other_columns
from offpath_bench.runs.export.programs import EncodedPolicy, ImagesFirst, MaskedPolicy, TensorPolicy
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import replacing
from offpath_bench.support.streams import greedy

FORMAT_VERSION = 2
# A policy without masks, images or an encoding is called as it always was.
PLAIN_FORMAT_VERSION = 1
METADATA_NAME = "offpath.json"
# A size that no layer is likely to share, so that the tracer does not tie the two together.
EXAMPLE_BATCH = 7


def export_policy(contents: Contents, path: Path) -> dict[str, Any]:
    """Write ONNX for a name in .onnx, and otherwise a `torch.export` program. Returns its metadata."""
    run, spaces, policy = contents.run, contents.task.spaces, contents.policy
    if spaces is None or not isinstance(policy, StandardizedPolicy):
        raise UserError(
            f"only a policy on vectors or images can be exported, and this one is for {run.cell.task}"
        )
    plain, logs, is_onnx = (
        TensorPolicy(policy, spaces.actions),
        run.cell.dataset,
        path.suffix.lower() == ".onnx",
    )
    inputs = {**spaces.image_shapes, "observation": (spaces.vector_size,), "noise": plain.noise_shape}
    shapes = {name: shape for name, shape in inputs.items() if shape and all(shape)}
    pictured = {}
    if isinstance(logs, LogsRecipe) and spaces.images:
        pictured = {"format_version": FORMAT_VERSION, "image_names": list(image_names(logs).values())}
        logs = other_columns(logs)
    metadata = {
        "format_version": PLAIN_FORMAT_VERSION,
        "algorithm": run.cell.algorithm,
        "inputs": shapes,
        "actions": asdict(spaces.actions),
        "observation_names": logs.observation_names if isinstance(logs, LogsRecipe) else None,
        "action_names": logs.action_names if isinstance(logs, LogsRecipe) else None,
    } | pictured
    module: nn.Module = plain
    if isinstance(logs, LogsRecipe) and (logs.encoding or logs.mask_names):
        module = (MaskedPolicy if logs.mask_names else EncodedPolicy)(plain, logs, is_onnx)
        if logs.observation_names:
            shapes["observation"] = (len(logs.observation_names),)
        if logs.mask_names:
            shapes["action_mask"] = (policy.mask_size,)
        metadata |= {"format_version": FORMAT_VERSION, **describe_columns(logs)}
    dtypes = {"action_mask": torch.bool} | dict.fromkeys(spaces.image_shapes, torch.uint8)
    examples = tuple(
        torch.zeros(EXAMPLE_BATCH, *shape, dtype=dtypes.get(name)) for name, shape in shapes.items()
    )
    any_batch: tuple[Any, ...] = ({0: torch.export.Dim("batch")},) * len(examples)
    if spaces.images:
        module, any_batch = ImagesFirst(module, spaces), (any_batch,)
    with greedy(0), _quiet(), replacing(path) as scratch:
        program = torch.export.export(module.eval(), examples, dynamic_shapes=any_batch)
        if is_onnx:
            onnx = torch.onnx.export(
                program,
                input_names=list(shapes),
                output_names=["action"],
                dynamic_shapes=any_batch,
                verbose=False,
            )
            assert onnx is not None
            name_checks(onnx)
            for node in onnx.model.graph.all_nodes():
                # Stack traces, which would pass this machine's paths on with the file.
                node.metadata_props.clear()
            onnx.model.metadata_props[METADATA_NAME] = json.dumps(metadata)
            onnx.save(scratch, external_data=False)
        else:
            with scratch.open("wb") as file:
                torch.export.save(program, file, extra_files={METADATA_NAME: json.dumps(metadata)})
    return metadata


@contextmanager
def _quiet() -> Iterator[None]:
    """Torch warns of its own deprecations, and of optional packages that a policy has no use for."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
