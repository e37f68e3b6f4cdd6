"""A route in a Python of its own: d3rlpy pins an older Gymnasium, and an earlier release has our name."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from offpath_bench.speed.timing import Work
from offpath_bench.support.errors import UserError

D3RLPY_SCRIPT = Path(__file__).with_name("d3rlpy_loop.py")


@contextmanager
def rival(python: Path, script: Path, **settings: Any) -> Iterator[tuple[str, Work]]:
    """The script answers with its name, and then with a line for each count of repeats that it reads."""
    command = [str(python.absolute()), str(script), json.dumps(settings)]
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
            raise UserError(f"{python} could not run {script.name}: {cause}")

        def work(count: int) -> None:
            assert child.stdin is not None
            child.stdin.write(b"%d\n" % count)
            answer()

        yield answer(), work
