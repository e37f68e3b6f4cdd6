"""A policy as a program of plain tensors, which runs without Offpath or TorchRL."""

import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from offpath import ConditionalVAE
from offpath.modules.bcq_policy import BCQPolicy
from offpath_bench.algorithms.blueprint import StandardizedPolicy
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import replacing
from offpath_bench.support.streams import greedy
from offpath_bench.tasks.spaces import Actions

FORMAT_VERSION = 1
METADATA_NAME = "offpath.json"
# A size that no layer is likely to share, so that the tracer does not tie the two together.
EXAMPLE_BATCH = 7


class TensorPolicy(nn.Module):
    def __init__(self, policy: StandardizedPolicy, actions: Actions) -> None:
        super().__init__()
        self.policy, self.actions = policy, actions
        self.low, self.high = (nn.Buffer(torch.tensor(bound)) for bound in (actions.low, actions.high))

    @property
    def noise_shape(self) -> tuple[int, ...] | None:
        """Of one row's standard normal draws, for a policy that samples."""
        inner = self.policy.policy
        if isinstance(inner, BCQPolicy):
            return inner.num_candidates, inner.proposal.vae.latent_dim
        return (inner.latent_dim,) if isinstance(inner, ConditionalVAE) else None

    def forward(self, observation: Tensor, noise: Tensor | None = None) -> Tensor:
        inner = self.policy.policy
        rows = TensorDict({"observation": self.policy.standardized(observation)}, observation.shape[:1])
        if isinstance(inner, ConditionalVAE):
            action = inner.sample(rows, noise)
        else:
            action = inner(rows if noise is None else rows.set("candidate_noise", noise))["action"]
        # Rounding may carry an action a little past its bound.
        return action if self.actions.choices else action.clamp(self.low, self.high)


def export_policy(folder: RunFolder, policy: nn.Module, path: Path) -> dict[str, Any]:
    """Write ONNX for a name in .onnx, and otherwise a `torch.export` program. Returns its metadata."""
    run, spaces = folder.stored_run(), folder.stored_task().spaces
    if spaces is None or not isinstance(policy, StandardizedPolicy):
        raise UserError(
            f"only a policy on vector observations can be exported, and this one is for {run.cell.task}"
        )
    module, logs = TensorPolicy(policy, spaces.actions).eval(), run.cell.dataset
    inputs = {"observation": (spaces.observation_size,), "noise": module.noise_shape}
    shapes = {name: shape for name, shape in inputs.items() if shape}
    metadata = {
        "format_version": FORMAT_VERSION,
        "algorithm": run.cell.algorithm,
        "inputs": shapes,
        "actions": asdict(spaces.actions),
        "observation_names": logs.observation_names if isinstance(logs, LogsRecipe) else None,
        "action_names": logs.action_names if isinstance(logs, LogsRecipe) else None,
    }
    examples = tuple(torch.zeros(EXAMPLE_BATCH, *shape) for shape in shapes.values())
    any_batch = ({0: torch.export.Dim("batch")},) * len(examples)
    # Torch warns of its own deprecations, and of optional packages that a policy has no use for.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with greedy(0), warnings.catch_warnings(action="ignore"), replacing(path) as scratch:
        program = torch.export.export(module, examples, dynamic_shapes=any_batch)
        if path.suffix.lower() == ".onnx":
            onnx = torch.onnx.export(
                program,
                input_names=list(shapes),
                output_names=["action"],
                dynamic_shapes=any_batch,
                verbose=False,
            )
            assert onnx is not None
            onnx.model.metadata_props[METADATA_NAME] = json.dumps(metadata)
            onnx.save(scratch, external_data=False)
        else:
            with scratch.open("wb") as file:
                torch.export.save(program, file, extra_files={METADATA_NAME: json.dumps(metadata)})
    return metadata
