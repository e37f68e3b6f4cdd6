"""Training one policy on logs. Loads without torch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offpath_bench.data.logs.reading import checked_reading
from offpath_bench.matrix.single_run import DEFAULT_UPDATES, Order, SingleRun, plan_single
from offpath_bench.runs.builders import is_unfiled, name_of, own_builder
from offpath_bench.runs.folder import Result, RunFolder
from offpath_bench.support.devices import resolve_devices
from offpath_bench.support.errors import UserError
from offpath_bench.support.notices import notices_as_warnings, notify
from offpath_bench.support.ownership import locked
from offpath_bench.support.progress import progress_of
from offpath_bench.support.threads import like_a_command
from offpath_bench.training.method import (
    CHECKPOINT_SECONDS,
    Compile,
    LoggerName,
    Method,
    Precision,
    require_checkpoint_seconds,
    require_logger_name,
    require_method,
)

if TYPE_CHECKING:
    import torch
    from torchrl.record.loggers import Logger

    from offpath_bench.algorithms.blueprint import Builder
    from offpath_bench.data.logs.buffer import LoadedLogs
    from offpath_bench.data.logs.sources import LogSource
    from offpath_bench.runs.contents import Contents
    from offpath_bench.runs.trained import TrainedRun
    from offpath_bench.training.loop import Callback


def train(
    logs: "LoadedLogs | LogSource | None" = None,
    algorithm: "str | Builder | None" = None,
    *,
    updates: int = DEFAULT_UPDATES,
    options: dict[str, Any] | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    logger: "LoggerName | Logger | None" = None,
    callbacks: "Sequence[Callback]" = (),
    start: "TrainedRun | str | Path | None" = None,
    task: str | None = None,
    online_steps: int = 0,
    device: "str | torch.device" = "auto",
    compile: Compile = "auto",
    precision: Precision = "float32",
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    **reading: Any,
) -> "TrainedRun":
    """Train a policy in this process, as `offpath train` does.

    `logs` is what `load_logs` returns, or any source that it takes, with its options as further arguments.
    `algorithm` is a name from `offpath list`, or a builder. With a `task`, the policy is scored as it learns.

    With `start`, a run or its folder, it goes on from that run's weights: on `logs`, or on the run's own.
    With `online_steps` it also acts in the task, and updates once a step. The first run stays as it is.

    Without `out`, no file is written. With it, the same call resumes the run or loads the finished one.
    `logger` is one of TorchRL's, or the name of one that writes to `out`.
    """
    import torch

    from offpath_bench.runs.trained import TrainedRun
    from offpath_bench.training.fit import require_callbacks

    require_callbacks(callbacks)
    require_method(compile, precision)
    require_checkpoint_seconds(checkpoint_seconds)
    _require_logger(logger, out)
    # The compiler keeps a cache on disk.
    method = Method("off" if compile == "auto" and out is None else compile, precision)
    with like_a_command(), notices_as_warnings():
        name = algorithm if isinstance(algorithm, str | None) else name_of(algorithm)
        order = Order(logs, checked_reading(reading), task, name, options or {}, updates, seed, online_steps)
        plan = plan_training(order, start)
        for warning in plan.warnings:
            notify(warning)
        chosen = torch.device(resolve_devices(str(device))[0])
        if out is None:
            contents = _in_memory(plan, chosen, method, logger, callbacks)
        else:
            contents = _in_folder(plan, Path(out), chosen, method, logger, callbacks, checkpoint_seconds)
        if contents.result.status == "diverged":
            notify(f"training diverged: {contents.result.reason}")
    return TrainedRun(contents)


def plan_training(order: Order, start: "TrainedRun | str | Path | None") -> SingleRun:
    if start is None:
        return plan_single(order)
    from offpath_bench.matrix.going_on import plan_going_on

    return plan_going_on(order, start)


def _require_logger(logger: Any, out: str | Path | None) -> None:
    if isinstance(logger, str):
        require_logger_name(logger)
    if isinstance(logger, str) and out is None:
        raise UserError(
            f"the {logger} logger writes to the run's folder; give `out`, or a logger that you made"
        )
    if not isinstance(logger, str | None) and not hasattr(logger, "log_scalar"):
        raise UserError(f"logger must be one of TorchRL's, or its name; got {type(logger).__name__}")


def _in_memory(
    plan: SingleRun, device: "torch.device", method: Method, logger: Any, callbacks: "Sequence[Callback]"
) -> "Contents":
    from offpath_bench.runs.in_memory import logged_settings, train_in_memory
    from offpath_bench.training.reporting import Logging

    loggers = [] if logger is None else [Logging(0, logger, logged_settings(plan.run))]
    with progress_of(f"training {plan.run.cell.algorithm}") as report:
        (contents,) = train_in_memory(
            [plan.run],
            plan.steps,
            device,
            report,
            method,
            start=plan.start,
            callbacks=callbacks,
            loggers=loggers,
        )
    _require_success(contents.result)
    return contents


def _in_folder(
    plan: SingleRun,
    out: Path,
    device: "torch.device",
    method: Method,
    logger: Any,
    callbacks: "Sequence[Callback]",
    checkpoint_seconds: float,
) -> "Contents":
    from offpath_bench.runs.contents import Contents
    from offpath_bench.runs.train import train

    name, folder = plan.run.cell.algorithm, RunFolder(out.resolve())
    RunFolder(out).require_free_for(plan.run)
    with locked(out):
        if is_unfiled(name) and folder.has_policy():
            raise UserError(
                f"{out} holds a finished run, and the builder may have changed since, as no module holds it. "
                "Open that run with load_run, or choose another `out`"
            )
        if is_unfiled(name) and folder.has_checkpoint():
            notify(f"resuming the run in {out}; if you have edited the builder since, choose another `out`")
        if not folder.has_policy():
            with progress_of(f"training {name}") as report:
                runs = [plan.begin(folder)]
                train(
                    runs,
                    folder.path,
                    device,
                    report,
                    checkpoint_seconds,
                    method,
                    logger=logger,
                    callbacks=callbacks,
                )
    _require_success(folder.result())
    return replace(Contents.load(out, device, own_builder(name)), known_steps=plan.steps)


def _require_success(result: Result | None) -> None:
    if result and result.status == "failed":
        raise RuntimeError(f"training failed: {result.reason}")
