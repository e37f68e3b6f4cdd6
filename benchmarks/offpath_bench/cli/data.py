"""The commands under `offpath data`."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer

from offpath_bench.cli.common import AsJson, Seed
from offpath_bench.cli.display_logs import show_ledger, show_summary
from offpath_bench.cli.reading import SourceNames, TaskName, with_reading_flags
from offpath_bench.data.destination import destination, new_folder
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import read_source
from offpath_bench.data.logs.summary import summarize
from offpath_bench.matrix.file import checked_matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.support import console
from offpath_bench.support.devices import use_one_thread
from offpath_bench.support.errors import UserError
from offpath_bench.support.progress import progress_of
from offpath_bench.tasks.catalog import NO_TASK
from offpath_bench.training.method import CHECKPOINT_SECONDS


@with_reading_flags
def inspect(
    source: SourceNames,
    as_json: AsJson = False,
    figure: Annotated[
        Path | None, typer.Option(help="Draw the data to this .png, .svg or .pdf file.")
    ] = None,
    task: TaskName = NO_TASK,
    *,
    reading: Reading,
) -> None:
    """Show a source's steps, episodes, returns and actions, and what was assumed or dropped."""
    if figure:
        from offpath_bench.data.logs.figure import draw, require_figure_name

        require_figure_name(figure)
    logs = read_source(source, reading, task)
    if figure:
        draw(logs, figure)
    if as_json:
        print(json.dumps(summarize(logs), indent=2))
    else:
        show_summary(summarize(logs), logs.spaces.actions)


@with_reading_flags
def import_source(
    source: SourceNames,
    out: Annotated[Path | None, typer.Option(help="The new dataset's folder. [default: in Minari's]")] = None,
    dataset_id: Annotated[
        str | None,
        typer.Option("--id", help="Its Minari id, such as name-v0. [default: by the folder or source]"),
    ] = None,
    task: TaskName = NO_TASK,
    *,
    reading: Reading,
) -> None:
    """Store a source as a Minari dataset."""
    from offpath_bench.data.logs.formats.minari_writer import write_minari

    folder, dataset_id = destination(out, dataset_id, Path(source[0]).stem)
    logs = read_source(source, reading, task)
    show_ledger(summarize(logs))
    for warning in logs.warnings:
        console.warn(warning)
    steps, episodes = write_minari(logs, folder, dataset_id, None if task == NO_TASK else task)
    dropped = logs.ledger.read.rows - steps
    console.say(f"{dataset_id}: {steps:,} steps in {episodes:,} episodes; {dropped:,} rows dropped\n{folder}")


def make(
    task: Annotated[str, typer.Argument(metavar="TASK", help="See `offpath list`.")],
    regime: Annotated[str, typer.Argument(metavar="REGIME", help="One that has a dataset, such as random.")],
    steps: Annotated[int, typer.Option(min=1, max=10_000_000, help="The dataset's size.")] = 100_000,
    seed: Seed = 0,
    out: Annotated[Path | None, typer.Option(help="A new folder for a copy of it.")] = None,
) -> None:
    """Make a regime's dataset in the cache, as a matrix would."""
    # PCL takes every task and regime.
    grid = {"algorithms": ["pcl"], "tasks": [task], "regimes": [regime], "updates": 1}
    grid |= {"dataset_steps": steps, "dataset_seed": seed}
    (run,) = plan_runs(checked_matrix({"name": "make", "seeds": [0], "grid": [grid]}, "bad settings"))
    if not isinstance(recipe := run.cell.dataset, DatasetRecipe):
        raise UserError(run.skip_reason or f"{regime} has no dataset: the learner collects its own data")
    from offpath_bench.data.store import read_record
    from offpath_bench.regimes.making import ensure_dataset

    folder = destination(out, recipe.name, "")[0] if out else recipe.folder
    use_one_thread()
    with progress_of(f"dataset {recipe.name}") as report:
        ensure_dataset(recipe, report, CHECKPOINT_SECONDS)
    if out:
        with new_folder(folder) as scratch:
            shutil.copytree(recipe.folder, scratch, dirs_exist_ok=True)
    console.say(f"{recipe.name}: mean return {read_record(folder)['mean_return']:,.1f}\n{folder}")
