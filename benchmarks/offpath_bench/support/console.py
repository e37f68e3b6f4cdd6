"""Printing, in which a user's text is never taken for markup."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

# Output that is piped is not wrapped.
UNLIMITED_WIDTH = 1000


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def show_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], numbers: Sequence[str] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column, justify="right" if column in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = _console()
    console.print(table)
    console.print()


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = UNLIMITED_WIDTH
    return console
