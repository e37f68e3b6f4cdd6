"""The commands that list the names, measure speed and train experts."""

from pathlib import Path
from typing import Annotated

import typer

from offpath_bench.cli import display
from offpath_bench.cli.common import CompileMode, Device
from offpath_bench.regimes.experts.catalog import ExpertFiles, find_expert, user_folder
from offpath_bench.support import console
from offpath_bench.support.devices import resolve_devices, use_one_thread
from offpath_bench.support.errors import UserError
from offpath_bench.support.ownership import has_content, is_expert_record, require_replaceable, set_aside
from offpath_bench.tasks.catalog import find_task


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
    compile_mode: CompileMode = "auto",
) -> None:
    """Time updates and evaluations beside plain PyTorch, and write speed.csv."""
    (chosen, *_) = resolve_devices(device)
    use_one_thread()
    from offpath_bench.matrix.results.folder import require_own_tables
    from offpath_bench.speed.benchmark import COLUMNS, run_benchmark

    require_own_tables(out, {"speed": COLUMNS})
    if has_content(out / "speed.csv"):
        set_aside([out / "speed.csv"], f"the new timings replace {out / 'speed.csv'}")
    run_benchmark(out, chosen, seconds, dataset_steps, d3rlpy, compile_mode)


def list_names() -> None:
    """Show the algorithms, tasks, regimes and bundled matrices."""
    display.show_catalog()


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
    files = ExpertFiles(out or user_folder(), task)
    require_replaceable(files.record_path, is_expert_record)
    # Weights are known by their record, which a kill in the cache may have kept from being written.
    require_replaceable(files.weights_path, lambda path: out is None or has_content(files.record_path))
    use_one_thread()
    from offpath_bench.regimes.experts.ppo import Recipe
    from offpath_bench.regimes.experts.train import train_expert

    files.folder.mkdir(parents=True, exist_ok=True)
    measured = train_expert(chosen, Recipe.lasting(steps), seed or [0], files, console.say)["measured"]
    console.say(
        f"return {measured['return_mean']:,} ± {measured['return_std']:,} "
        f"over {measured['episodes']} episodes; "
        f"{measured['imperfect_return']:,} in the imperfect regime\n{files.weights_path}"
    )
    used = find_expert(task)
    if used is None or used.folder.resolve() != files.folder.resolve():
        console.say(f"Runs do not use it: they take a bundled expert, or else one in {user_folder()}")
