"""The commands that run a matrix and gather its results."""

from pathlib import Path
from typing import Annotated, Any

import typer

from offpath_bench import display, groups, slurm
from offpath_bench.cli.common import CheckpointSeconds, Device, owning
from offpath_bench.costs import Speeds
from offpath_bench.devices import default_workers, resolve_devices
from offpath_bench.errors import UserError
from offpath_bench.execution import CHECKPOINT_SECONDS, Setup, execute
from offpath_bench.files import slug
from offpath_bench.matrix import load_matrix
from offpath_bench.plan import plan_runs

MatrixName = Annotated[str, typer.Argument(metavar="MATRIX", help="A bundled matrix's name, or a TOML file.")]


def run(
    matrix: MatrixName,
    out: Annotated[Path | None, typer.Option(help="The output folder. [default: results/NAME]")] = None,
    device: Device = "auto",
    workers: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Jobs at a time. [default: by the cores and GPUs]")
    ] = None,
    checkpoint_seconds: CheckpointSeconds = CHECKPOINT_SECONDS,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N, counted from 1.")] = None,
    on_slurm: Annotated[bool, typer.Option("--slurm", help="Submit job arrays, and return.")] = False,
    partition: Annotated[str | None, typer.Option(help="With --slurm: the partition.")] = None,
    minutes: Annotated[
        int | None, typer.Option(min=5, help="With --slurm: a job's time limit. [default: 240]")
    ] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="With --slurm: a job's GPUs. [default: 0]")] = None,
) -> None:
    """Train what has not finished yet, and write runs.csv and leaderboard.csv."""
    asked: dict[str, Any] = {"partition": partition, "minutes": minutes, "gpus": gpus}
    asked = {name: value for name, value in asked.items() if value is not None}
    if asked and not on_slurm:
        raise UserError(f"--{next(iter(asked))} needs --slurm")
    if on_slurm and (workers or device != "auto"):
        raise UserError("with --slurm, --gpus takes the place of --device and --workers")
    loaded = load_matrix(matrix)
    runs, name = plan_runs(loaded), slug(loaded.name)
    if shard is not None:
        number, count = groups.parse_shard(shard)
        runs, name = groups.shard(runs, number, count), f"{name}-{number}-of-{count}"
    if on_slurm:
        slurm.require_slurm()
        devices, workers = ["cuda" if gpus else "cpu"], gpus or 1
    else:
        devices = resolve_devices(device)
    out = out or Path("results", name)
    setup = Setup(out.resolve(), devices, workers or default_workers(devices), checkpoint_seconds)
    with owning(out):
        from offpath_bench.publish import publish_runs

        display.show_start(loaded.name, runs, setup)
        if not on_slurm and (missing := setup.unfinished_groups(runs)):
            execute(missing, setup)
        failed = publish_runs(runs, out)
        if on_slurm:
            display.show_submission(slurm.submit(runs, setup, slurm.Resources(**asked)))
    raise typer.Exit(1 if failed else 0)


def plan(matrix: MatrixName) -> None:
    """Show the runs, the skips and their reasons, and after `offpath speed` the hours. Trains nothing."""
    display.show_plan(plan_runs(load_matrix(matrix)), Speeds.measured())


def report(
    sources: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Output folders or runs.csv files.")
    ],
    out: Annotated[Path, typer.Option(help="The output folder.")] = Path("results", "report"),
) -> None:
    """Merge the results of several commands, such as a matrix's shards, into one pair of CSVs."""
    from offpath_bench.merge import merge_runs
    from offpath_bench.publish import publish

    table = merge_runs(sources)
    with owning(out):
        publish(table, out)
