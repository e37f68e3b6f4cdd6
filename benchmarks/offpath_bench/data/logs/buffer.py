"""Logs as a TorchRL replay buffer."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torchrl.data import Composite, TensorDictReplayBuffer, TensorSpec, TensorStorage
from torchrl.data.replay_buffers import ImmutableDatasetWriter, Sampler

from offpath_bench.data.logs.loaded import ReadLogs, read_for
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.summary import summarize
from offpath_bench.data.logs.tensors import as_tensordict
from offpath_bench.data.seeing import as_tensors, with_images
from offpath_bench.tasks.envs import space_specs


@dataclass(frozen=True)
class LoadedLogs:
    buffer: TensorDictReplayBuffer
    observation_spec: Composite
    action_spec: TensorSpec
    # What `offpath data inspect --json` prints.
    summary: dict[str, Any]
    _read: ReadLogs = field(repr=False, compare=False)


def load(
    source: Any, reading: Reading, task: str | None, batch_size: int, sampler: Sampler | None
) -> LoadedLogs:
    read = read_for(source, reading, task)
    for warning in read.new_warnings:
        warnings.warn(warning, stacklevel=3)
    logs = read.logs
    steps = as_tensordict(logs.steps)
    if not logs.has_reward:
        # A loss that needs one then says so, where zeros would train it in silence.
        del steps["next", "reward"]
    done = steps["next", "done"].flatten().long()
    steps["episode"] = done.cumsum(0) - done
    buffer = TensorDictReplayBuffer(
        storage=TensorStorage(steps), writer=ImmutableDatasetWriter(), sampler=sampler, batch_size=batch_size
    )
    if logs.steps.images:
        buffer.append_transform(partial(with_images, images=as_tensors(logs.steps.images)))
    return LoadedLogs(buffer, *space_specs(logs.spaces, masked=bool(logs.mask_names)), summarize(logs), read)
