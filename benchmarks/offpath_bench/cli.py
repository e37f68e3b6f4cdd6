"""The `offpath` command. Torch and pandas are imported only where they are needed, to start quickly."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from filelock import FileLock, Timeout

from offpath_bench import display, groups, slurm
from offpath_bench.costs import Speeds
from offpath_bench.devices import default_workers, resolve_devices, use_one_thread
from offpath_bench.errors import UserError
from offpath_bench.execution import Setup, execute
from offpath_bench.experts.catalog import ExpertFiles, find_expert, user_folder
from offpath_bench.files import slug
from offpath_bench.matrix import load_matrix
from offpath_bench.plan import plan_runs
from offpath_bench.tasks import find_task

app = typer.Typer(
    help="Run a seeded matrix of algorithms, tasks and data regimes, and write a leaderboard.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

MatrixName = Annotated[str, typer.Argument(metavar="MATRIX", help="A bundled matrix's name, or a TOML file.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda for every GPU, or cuda:N.")]


@app.command()
def run(
    matrix: MatrixName,
    out: Annotated[Path | None, typer.Option(help="The output folder. [default: results/NAME]")] = None,
    device: Device = "auto",
    workers: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Jobs at a time. [default: by the cores and GPUs]")
    ] = None,
    checkpoint_seconds: Annotated[float, typer.Option(min=0, help="The time between checkpoints.")] = 60,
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
    with _owning(out):
        from offpath_bench.publish import publish_runs

        display.show_start(loaded.name, runs, setup)
        if not on_slurm and (missing := setup.unfinished_groups(runs)):
            execute(missing, setup)
        failed = publish_runs(runs, out)
        if on_slurm:
            display.show_submission(slurm.submit(runs, setup, slurm.Resources(**asked)))
    raise typer.Exit(1 if failed else 0)


@app.command()
def plan(matrix: MatrixName) -> None:
    """Show the runs, the skips and their reasons, and after `offpath speed` the hours. Trains nothing."""
    display.show_plan(plan_runs(load_matrix(matrix)), Speeds.measured())


@app.command()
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
    with _owning(out):
        publish(table, out)


@app.command()
def speed(
    out: Annotated[Path, typer.Option(help="The output folder.")] = Path("results"),
    device: Device = "auto",
    seconds: Annotated[float, typer.Option(min=0, help="The time given to each row.")] = 5,
    dataset_steps: Annotated[
        int, typer.Option(min=1000, max=10_000_000, help="The size of the dataset that measures memory.")
    ] = 1_000_000,
    d3rlpy: Annotated[
        Path | None, typer.Option(metavar="PYTHON", help="A Python that has d3rlpy, to time its BCQ too.")
    ] = None,
) -> None:
    """Time each loss's update beside a plain PyTorch loop, and write speed.csv."""
    (chosen, *_) = resolve_devices(device)
    use_one_thread()
    from offpath_bench.speed.benchmark import run_benchmark

    run_benchmark(out, chosen, seconds, dataset_steps, d3rlpy)


@app.command("list")
def list_names() -> None:
    """Show the algorithms, tasks, regimes and bundled matrices."""
    display.show_catalog()


@app.command()
def expert(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A Gymnasium task with continuous actions.")],
    steps: Annotated[int, typer.Option(min=1, help="Env steps for each seed.")] = 1_200_000,
    seed: Annotated[
        list[int] | None, typer.Option(min=0, help="Repeat it to keep the best of several. [default: 0]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The output folder. [default: the cache, where runs look]")
    ] = None,
) -> None:
    """Train an expert with PPO, for the imitation and imperfect regimes. Run it again to resume."""
    chosen = find_task(task)
    if chosen.unsupported or chosen.kind != "continuous":
        raise UserError(
            f"cannot train an expert for {task}: {chosen.unsupported or 'its actions are discrete'}"
        )
    use_one_thread()
    from offpath_bench.experts.ppo import Recipe
    from offpath_bench.experts.train import train_expert

    files = ExpertFiles(out or user_folder(), task)
    files.folder.mkdir(parents=True, exist_ok=True)
    measured = train_expert(chosen, Recipe.lasting(steps), seed or [0], files, display.say)["measured"]
    display.say(
        f"return {measured['return_mean']:,} ± {measured['return_std']:,} "
        f"over {measured['episodes']} episodes; "
        f"{measured['imperfect_return']:,} in the imperfect regime\n{files.weights_path}"
    )
    used = find_expert(task)
    if used is None or used.folder.resolve() != files.folder.resolve():
        display.say(f"Runs do not use it: they take a bundled expert, or else one in {user_folder()}")


@contextmanager
def _owning(out: Path) -> Iterator[None]:
    """The only command that writes to `out`, and one that SIGTERM stops as Ctrl-C does."""
    out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with FileLock(out / ".lock", timeout=0):
            yield
    except Timeout:
        raise UserError(f"another offpath command is writing to {out}") from None
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command goes on from here.", err=True)
        raise typer.Exit(130) from None
