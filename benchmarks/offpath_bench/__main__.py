"""The entry point, which turns what the user can mend into a message."""

import sys

from offpath_bench.errors import UserError


def main() -> None:
    try:
        from offpath_bench.cli import app
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: {error}. The command needs Offpath's bench extra; in a clone: pip install '.[bench]'"
        )
    try:
        app(prog_name="offpath")
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
