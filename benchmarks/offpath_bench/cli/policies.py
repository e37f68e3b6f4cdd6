"""The commands that train one policy on a source, and export it."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from offpath_bench.api import exporting
from offpath_bench.api.training import plan_training
from offpath_bench.cli.common import (
    CheckpointSeconds,
    CompileMode,
    Device,
    Logger,
    PrecisionName,
    Seed,
    owning,
)
from offpath_bench.cli.display_export import show_export
from offpath_bench.cli.display_logs import show_ledger
from offpath_bench.cli.reading import OptionalSourceNames, TaskName, pairs, with_reading_flags
from offpath_bench.cli.stored import Builder, Folder, checked_builder, warn_of_divergence
from offpath_bench.data.logs.locations import shown
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.summary import summarize
from offpath_bench.matrix import single_run
from offpath_bench.matrix.jobs import Group, Setup, execute
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support import console
from offpath_bench.support.devices import resolve_devices
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import NO_TASK
from offpath_bench.training.method import CHECKPOINT_SECONDS, Method


@with_reading_flags
def train(
    source: OptionalSourceNames = None,
    *,
    algorithm: Annotated[str | None, typer.Option(metavar="NAME", help="See `offpath list`.")] = None,
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.")],
    updates: Annotated[int, typer.Option(min=1, help="Gradient steps.")] = single_run.DEFAULT_UPDATES,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An option of the algorithm, as in a matrix."),
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    checkpoint_seconds: CheckpointSeconds = CHECKPOINT_SECONDS,
    task: TaskName = NO_TASK,
    reading: Reading,
    logger: Logger = None,
    compile_mode: CompileMode = "auto",
    precision: PrecisionName = "float32",
    start: Annotated[
        Path | None,
        typer.Option("--from", metavar="RUN", help="Go on from this run, on SOURCE or on its own data."),
    ] = None,
    online_steps: Annotated[
        int, typer.Option(min=0, metavar="N", help="With --from: act in the task, and update once a step.")
    ] = 0,
) -> None:
    """Train a policy on a source. It needs no simulator; with --task it is scored as it learns."""
    options = {key: _toml_value(key, text) for key, text in pairs("--option", option)}
    if not start and not (source and algorithm):
        raise UserError("give a SOURCE and --algorithm, or --from to go on from a run")
    named_task = None if task == NO_TASK else task
    order = single_run.Order(
        source or None, reading, named_task, algorithm, options, updates, seed, online_steps
    )
    plan = plan_training(order, start)
    RunFolder(out).require_free_for(plan.run)
    folder = RunFolder(out.resolve())
    setup = Setup(
        folder.path,
        resolve_devices(device)[:1],
        1,
        checkpoint_seconds,
        Method(compile_mode, precision, logger),
    )
    for warning in plan.warnings:
        console.warn(f"{Path(shown(source)).name}: {warning}" if source else warning)
    task = plan.run.cell.task
    with owning(out):
        if not folder.has_policy():
            _announce(plan, setup.devices[0])
            run = plan.begin(folder)
            # The worker reads the copy.
            del plan
            execute([Group([run])], setup)
    result = folder.result()
    assert result is not None
    if result.status == "failed":
        typer.echo(f"error: training failed: {result.reason}; see {folder.error_path}", err=True)
        raise typer.Exit(1)
    warn_of_divergence(result)
    if result.final_return is not None:
        own = "" if result.data_return is None else f"; the data's, as logged, is {result.data_return:,.1f}"
        console.say(f"Return on {task}: {result.final_return:,.1f}{own}")
    console.say(f"Policy: {folder.path}")


def export(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="ONNX for a name in .onnx, and otherwise .pt2.")],
    builder: Builder = None,
) -> None:
    """Write a policy that runs without Offpath: raw observations in, actions in the data's units out."""
    exporting.require_export_target(out)
    show_export(exporting.export_to(out, folder, checked_builder(folder, builder)))
    console.say(f"Policy: {out.resolve()}")


def _announce(plan: single_run.SingleRun, device: str) -> None:
    cell = plan.run.cell
    online = f" and {cell.online_steps:,} steps in {cell.task}" * bool(cell.online_steps)
    if plan.logs:
        show_ledger(summarize(plan.logs))
    console.say(
        f"Training {cell.algorithm} on {device}: {cell.updates:,} updates on "
        f"{(~plan.steps.dropped).sum():,} transitions{online}, with {plan.run.task.spaces}"
    )


def _toml_value(key: str, text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        raise UserError(
            f'--option {key} takes a value such as 0.01, true, [64,64] or "text"; got {text!r}'
        ) from None
