"""The entry point, which turns what the user can mend into a message."""

import io
import os
import sys
from pathlib import Path

from offpath_bench.support.errors import UserError
from offpath_bench.support.workers import collect_garbage_rarely


def main() -> None:
    collect_garbage_rarely()
    try:
        from offpath_bench.cli import app
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: {error}. The command needs Offpath's bench extra; in a clone: pip install '.[bench]'"
        )
    # A matrix may name a module in the working folder. It comes last, so that it hides no package.
    sys.path.append(str(Path.cwd()))
    # TorchRL announces every replay buffer, which would break up the progress display.
    os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")
    # A user's names may have letters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="offpath")
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
