"""The commands that run a matrix and gather its results."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from offpath_bench.api.matrices import Part, carry_out, notify_of_notes, prepare
from offpath_bench.cli import display
from offpath_bench.cli.common import (
    CheckpointSeconds,
    CompileMode,
    Device,
    Logger,
    PrecisionName,
    Workers,
    owning,
)
from offpath_bench.matrix import slurm
from offpath_bench.matrix.costs import Speeds
from offpath_bench.matrix.file import load_matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.report import PAGE_NAME
from offpath_bench.support import console
from offpath_bench.support.devices import resolve_devices
from offpath_bench.support.errors import UserError
from offpath_bench.training.method import CHECKPOINT_SECONDS, Method

MatrixName = Annotated[str, typer.Argument(metavar="MATRIX", help="A bundled matrix's name, or a TOML file.")]


def run(
    matrix: MatrixName,
    out: Annotated[Path | None, typer.Option(help="The output folder. [default: results/NAME]")] = None,
    device: Device = "auto",
    workers: Workers = None,
    checkpoint_seconds: CheckpointSeconds = CHECKPOINT_SECONDS,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N, counted from 1.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Train just this task, regime or algorithm. May be repeated."),
    ] = None,
    done: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Leave out the runs that have a result there. May be repeated."),
    ] = None,
    on_slurm: Annotated[bool, typer.Option("--slurm", help="Submit job arrays, and return.")] = False,
    partition: Annotated[str | None, typer.Option(help="With --slurm: the partition.")] = None,
    minutes: Annotated[
        int | None, typer.Option(min=5, help="With --slurm: a job's time limit. [default: 240]")
    ] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="With --slurm: a job's GPUs. [default: 0]")] = None,
    logger: Logger = None,
    compile_mode: CompileMode = "auto",
    precision: PrecisionName = "float32",
) -> None:
    """Train what has not finished yet, and write runs.csv and leaderboard.csv."""
    asked: dict[str, Any] = {"partition": partition, "minutes": minutes, "gpus": gpus}
    asked = {name: value for name, value in asked.items() if value is not None}
    if asked and not on_slurm:
        raise UserError(f"--{next(iter(asked))} needs --slurm")
    if on_slurm and (workers or device != "auto"):
        raise UserError("with --slurm, --gpus takes the place of --device and --workers")
    part = Part.of(matrix, only or [], shard)
    if on_slurm:
        slurm.require_slurm()
        devices, workers = ["cuda" if gpus else "cpu"], gpus or 1
    else:
        devices = resolve_devices(device)
    out, method = out or Path("results", part.folder_name), Method(compile_mode, precision, logger)
    setup = prepare(part, out, devices, workers, checkpoint_seconds, method, done or [])
    with owning(out):
        outcome = carry_out(part, out, setup, partial(display.show_start, part), trains=not on_slurm)
        display.show_skips(part.chosen)
        display.show_failures(outcome.failed, out)
        display.show_leaderboard(outcome.leaderboard, out)
        if on_slurm:
            resources = slurm.Resources(**asked)
            display.show_submission(slurm.submit(part.planned, part.chosen, outcome.setup, resources))
    raise typer.Exit(1 if outcome.failed else 0)


def plan(matrix: MatrixName) -> None:
    """Show the runs, the skips and their reasons, and after `offpath speed` the hours. Trains nothing."""
    display.show_plan(plan_runs(load_matrix(matrix)), Speeds.measured())


def report(
    sources: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Output folders, run folders or runs.csv files.")
    ],
    out: Annotated[Path | None, typer.Option(help="The output folder. [default: results/report]")] = None,
    prefer: Annotated[
        Path | None, typer.Option(metavar="SOURCE", help="Where a run has two results, take this source's.")
    ] = None,
) -> None:
    """Merge results, and write their CSVs, statistics, figures and one HTML page."""
    from offpath_bench.matrix.results.folder import (
        require_nothing_lost,
        require_own_tables,
        with_earlier_curves,
    )
    from offpath_bench.matrix.results.merge import merge
    from offpath_bench.report.coverage import caveats
    from offpath_bench.report.write import write_report

    if prefer and not any(prefer.resolve().is_relative_to(each.resolve()) for each in sources):
        raise UserError(f"--prefer {prefer} is not one of the sources")
    # Each report replaces the one in the default folder, whose rows are set aside.
    is_kept, out = out is not None, out or Path("results", "report")
    require_own_tables(out)
    results = merge(sources, prefer)
    notify_of_notes(results)
    with owning(out):
        if is_kept:
            require_nothing_lost(results, out, is_settled=prefer is not None)
            results = with_earlier_curves(results, out)
        display.show_leaderboard(write_report(results, out), out)
    console.say("\n".join([f"Report: {(out / PAGE_NAME).resolve()}", *caveats(results)]))
