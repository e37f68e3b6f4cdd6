"""What the commands share that start from a finished run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from offpath_bench.algorithms.registry import find_builder
from offpath_bench.runs.folder import Result, RunFolder
from offpath_bench.support import console

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a finished run.")]
Builder = Annotated[
    str | None, typer.Option(metavar="MODULE:FUNCTION", help="The builder, for an algorithm of your own.")
]


def checked_builder(folder: Path, builder: str | None) -> Any:
    """Refuses a wrong folder before torch is imported."""
    RunFolder(folder).stored_run()
    warn_of_divergence(RunFolder(folder).result())
    return find_builder(builder) if builder else None


def warn_of_divergence(result: Result | None) -> None:
    if result and result.status == "diverged":
        console.warn(f"training diverged: {result.reason}")
