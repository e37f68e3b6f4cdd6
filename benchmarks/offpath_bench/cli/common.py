"""What several commands share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from offpath_bench.support.ownership import locked
from offpath_bench.training.method import Compile, LoggerName, Precision

Device = Annotated[str, typer.Option(help="auto, cpu, cuda for every GPU, or cuda:N.")]
CheckpointSeconds = Annotated[float, typer.Option(min=0, help="The time between checkpoints.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=1000, help="Jobs at a time. [default: by the cores and GPUs]")
]
CompileMode = Annotated[Compile, typer.Option("--compile", help="auto compiles where the budget repays it.")]
PrecisionName = Annotated[Precision, typer.Option(help="That of the matrix products. tf32 is for a GPU.")]
Logger = Annotated[
    LoggerName | None, typer.Option(help="One of TorchRL's, which writes to each run's logs/.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Of every random number.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else on standard output.")]


@contextmanager
def owning(out: Path) -> Iterator[None]:
    """The only command that writes to `out`, and one that SIGTERM stops as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with locked(out):
            yield
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command goes on from here.", err=True)
        raise typer.Exit(130) from None
