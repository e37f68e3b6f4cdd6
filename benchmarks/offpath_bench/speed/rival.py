"""d3rlpy in a Python of its own, since it pins an older Gymnasium."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from offpath_bench.speed.timing import Work
from offpath_bench.support.errors import UserError

SCRIPT = Path(__file__).with_name("d3rlpy_loop.py")


@contextmanager
def d3rlpy_bcq(python: Path, **settings: Any) -> Iterator[tuple[str, Work]]:
    """Its name with its version, and a function that has it take one update."""
    command = [str(python.absolute()), str(SCRIPT), json.dumps(settings)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0
        ) as child,
    ):

        def answer() -> str:
            assert child.stdout is not None
            if line := child.stdout.readline():
                return line.decode().strip()
            child.wait()
            log.seek(0)
            cause = log.read().strip().rpartition("\n")[2]
            raise UserError(f"--d3rlpy: {python} could not run d3rlpy's BCQ: {cause}")

        def update() -> None:
            assert child.stdin is not None
            child.stdin.write(b"\n")
            answer()

        yield f"d3rlpy {answer()}", update
