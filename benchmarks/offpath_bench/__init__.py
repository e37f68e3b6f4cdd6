"""The harness behind the `offpath` command. Importing it does not import torch."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensordict.nn import TensorDictModuleBase
    from torchrl.data.replay_buffers import Sampler

    from offpath_bench.algorithms.agent import Agent, Context
    from offpath_bench.algorithms.blueprint import Builder
    from offpath_bench.algorithms.registry import joins_populations
    from offpath_bench.api.exporting import export
    from offpath_bench.api.judging import evaluate
    from offpath_bench.api.matrices import run_matrix
    from offpath_bench.api.selecting import select
    from offpath_bench.api.training import train
    from offpath_bench.data.logs.buffer import LoadedLogs
    from offpath_bench.data.logs.sources import LogSource
    from offpath_bench.runs.trained import TrainedRun
    from offpath_bench.training.fit import fit
    from offpath_bench.training.loop import Callback

__all__ = [
    "Agent",
    "Callback",
    "Context",
    "evaluate",
    "export",
    "fit",
    "joins_populations",
    "load_logs",
    "load_policy",
    "load_run",
    "run_matrix",
    "select",
    "train",
]
_HOMES = {
    "Agent": "algorithms.agent",
    "Context": "algorithms.agent",
    "joins_populations": "algorithms.registry",
    "fit": "training.fit",
    "Callback": "training.loop",
    "train": "api.training",
    "export": "api.exporting",
    "evaluate": "api.judging",
    "select": "api.selecting",
    "run_matrix": "api.matrices",
}


def load_logs(
    source: "LogSource",
    *,
    task: str | None = None,
    batch_size: int = 256,
    sampler: "Sampler | None" = None,
    **options: Any,
) -> "LoadedLogs":
    """One or more paths, a Minari id, a DataFrame or a mapping of arrays, as a TorchRL replay buffer.

    The result has `buffer`, `observation_spec`, `action_spec` and `summary`. The options are those of
    `offpath data inspect`, such as `columns`, `categorical`, `reward_scale` and `ends`. Bad data raises a
    `ValueError`, and an assumption gives a warning.
    """
    from offpath_bench.data.logs.buffer import load
    from offpath_bench.data.logs.reading import checked_reading

    return load(source, checked_reading(options), task or None, batch_size, sampler)


def load_policy(
    run_folder: str | Path, *, device: str = "cpu", builder: "Builder | None" = None
) -> "TensorDictModuleBase":
    """The final policy of a finished run: raw observations in, actions in the task's units out.

    After logs with action masks, it takes an "action_mask" too; without one, every action is allowed.
    A run of your own algorithm needs its `builder`.
    """
    from offpath_bench.runs.load import load

    return load(Path(run_folder), device, builder)


def load_run(
    run_folder: str | Path, *, device: str = "cpu", builder: "Builder | None" = None
) -> "TrainedRun":
    """A finished run on logs, whose `predict` takes the log's columns and answers in its labels and units.

    A run of your own algorithm needs its `builder`.
    """
    from offpath_bench.runs.contents import Contents
    from offpath_bench.runs.trained import TrainedRun
    from offpath_bench.support.notices import notices_as_warnings

    with notices_as_warnings():
        return TrainedRun(Contents.load(Path(run_folder), device, builder))


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
