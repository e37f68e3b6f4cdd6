"""Logs as a TorchRL replay buffer."""

import warnings
from dataclasses import dataclass
from typing import Any

from torchrl.data import Composite, TensorDictReplayBuffer, TensorSpec, TensorStorage
from torchrl.data.replay_buffers import ImmutableDatasetWriter, Sampler

from offpath_bench.data.logs.reading import checked_reading
from offpath_bench.data.logs.sources import read_logs
from offpath_bench.data.logs.summary import summarize
from offpath_bench.data.logs.tensors import as_tensordict
from offpath_bench.tasks.catalog import find_task
from offpath_bench.tasks.envs import space_specs


@dataclass(frozen=True)
class LoadedLogs:
    buffer: TensorDictReplayBuffer
    observation_spec: Composite
    action_spec: TensorSpec
    # What `offpath data inspect --json` prints.
    summary: dict[str, Any]


def load(
    source: Any, task: str | None, batch_size: int, sampler: Sampler | None, options: dict[str, Any]
) -> LoadedLogs:
    reading = checked_reading(options)
    logs = read_logs(source, reading, find_task(task) if task else None)
    for warning in logs.warnings:
        warnings.warn(warning, stacklevel=3)
    steps = as_tensordict(logs.steps)
    if not logs.has_reward:
        # A loss that needs one then says so, where zeros would train it in silence.
        del steps["next", "reward"]
    done = steps["next", "done"].flatten().long()
    steps["episode"] = done.cumsum(0) - done
    buffer = TensorDictReplayBuffer(
        storage=TensorStorage(steps), writer=ImmutableDatasetWriter(), sampler=sampler, batch_size=batch_size
    )
    return LoadedLogs(buffer, *space_specs(logs.spaces, masked=bool(logs.mask_names)), summarize(logs))
