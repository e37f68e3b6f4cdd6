"""The `offpath` command. Torch and pandas are imported only where they are needed, to start quickly."""

import signal
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from offpath_bench import display
from offpath_bench.devices import default_workers, resolve_device, use_one_thread
from offpath_bench.errors import UserError
from offpath_bench.execution import execute
from offpath_bench.experts.catalog import ExpertFiles, find_expert, user_folder
from offpath_bench.files import slug
from offpath_bench.matrix import load_matrix
from offpath_bench.plan import Run, plan_runs
from offpath_bench.run_folder import RunFolder
from offpath_bench.tasks import find_task

app = typer.Typer(
    help="Run a seeded matrix of algorithms, tasks and data regimes, and write a leaderboard.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

MatrixName = Annotated[str, typer.Argument(metavar="MATRIX", help="A bundled matrix's name, or a TOML file.")]


@app.command()
def run(
    matrix: MatrixName,
    out: Annotated[Path | None, typer.Option(help="The output folder. [default: results/NAME]")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    workers: Annotated[
        int | None, typer.Option(min=1, help="Runs at a time. [default: one a core, at most 8]")
    ] = None,
) -> None:
    """Train what has not finished yet, and write runs.csv and leaderboard.csv."""
    runs = plan_runs(load_matrix(matrix))
    device = resolve_device(device)
    out = out or Path("results", slug(runs[0].matrix))
    out.mkdir(parents=True, exist_ok=True)
    # Ends the command as Ctrl-C does, which stops the workers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with FileLock(out / ".lock", timeout=0):
            _train_missing(runs, out, device, workers or default_workers())
            failed = _publish(runs, out)
    except Timeout:
        raise UserError(f"another offpath command is writing to {out}") from None
    except KeyboardInterrupt:
        typer.echo("Stopped. Finished runs are kept; the same command goes on from them.", err=True)
        raise typer.Exit(130) from None
    raise typer.Exit(1 if failed else 0)


@app.command()
def plan(matrix: MatrixName) -> None:
    """Show the runs, the skips and their reasons. Trains nothing."""
    display.show_plan(plan_runs(load_matrix(matrix)))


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


def _train_missing(runs: list[Run], out: Path, device: str, workers: int) -> None:
    possible = [each for each in runs if not each.skip_reason]
    missing = [each for each in possible if not RunFolder.of(each, out).is_finished()]
    display.say(
        f"{runs[0].matrix}: {len(missing)} to train on {device}, "
        f"{len(possible) - len(missing)} finished already, {len(runs) - len(possible)} skipped"
    )
    if missing:
        execute(missing, out, device, workers)


def _publish(runs: list[Run], out: Path) -> bool:
    """Write and show the results. Returns whether a run failed."""
    from offpath_bench import results

    table = results.runs_table(runs, out)
    board = results.leaderboard(table)
    results.write_csv(table, out / "runs.csv")
    results.write_csv(board, out / "leaderboard.csv")
    display.say("")
    if not board.empty:
        display.show_leaderboard(board)
    display.show_skips(runs)
    failed = [each for each, status in zip(runs, table["status"], strict=True) if status == "failed"]
    for each in failed:
        display.say(f"failed {each.label}: see {RunFolder.of(each, out).error_path}")
    display.say(f"Leaderboard: {(out / 'leaderboard.csv').resolve()}")
    return bool(failed)
