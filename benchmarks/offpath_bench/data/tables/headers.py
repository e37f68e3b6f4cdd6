"""Where a CSV's table begins, and its delimiter. Rows are numbered as a spreadsheet shows them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from offpath_bench.data.tables.compression import open_bytes
from offpath_bench.data.tables.notation import is_number
from offpath_bench.support.errors import UserError

DELIMITERS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 100
SAMPLED_BYTES, SAMPLED_ROWS = 2_000_000, 1000

# How much a row's cells look like the names that the caller expects; 0 for not at all.
Score = Callable[[Sequence[str]], int]


@dataclass(frozen=True)
class Header:
    # The number of rows above the first of the data.
    row: int
    delimiter: str
    # Positions from 0, if the file has no header.
    names: list[str]
    # The first rows of the data.
    sample: list[list[str]]


def find_header(path: Path, score: Score) -> Header:
    """The first of the rows with the best score, so that a title above it is passed over."""
    with open_bytes(path) as file:
        start = file.read(SAMPLED_BYTES)
    head = start.decode("utf-8-sig", "backslashreplace")
    if 0 in start[:8]:
        raise UserError("it is not UTF-8 text; save it as CSV UTF-8")
    delimiters = [each for each in DELIMITERS if each in head] or [" "]
    # NumPy's `savetxt` writes the header as a comment.
    head = re.sub("(?m)^# ", "", head)
    candidates = [
        (delimiter, row, names)
        for delimiter in delimiters
        for row, cells in enumerate(islice(records(head, delimiter), MAX_ROWS_ABOVE_HEADER + 1))
        if any(names := _names(cells))
    ]
    if not candidates:
        raise UserError("it is empty")

    def rank(names: list[str]) -> tuple[int, int]:
        return score([name for name in names if not is_number(name)]), sum(map(bool, names))

    delimiter, row, names = max(candidates, key=lambda each: rank(each[2]))
    if not rank(names)[0]:
        _, row, names = next(
            (own, row, cells)
            for own, row, cells in candidates
            if own == delimiter and len(cells) == len(names) and 2 * rank(cells)[1] > rank(names)[1]
        )
        if _is_data(names):
            row, names = row - 1, [str(position) for position in range(len(names))]
    sample = list(islice(records(head, delimiter), max(row, 0), row + 1 + SAMPLED_ROWS))
    written = sample.pop(0) if row >= 0 else []
    header = Header(row + 1, delimiter, names, sample)
    if any(swallows_rows(cell, position, header) for position, cell in enumerate(written)):
        raise stray_quote(header.row)
    return header


def records(text: str, delimiter: str) -> Iterator[list[str]]:
    # A cell past the module's limit ends a sample; Arrow then reads that row, or names its fault.
    with suppress(csv.Error):
        yield from csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


def swallows_rows(cell: str, position: int, header: Header) -> bool:
    """Whether a cell's lines are rows of the table, rather than a note or a printed array."""
    first, *lines = (line.split(header.delimiter) for line in re.split("\r\n?|\n", cell))
    width = len(header.names)
    example = next((row for row in header.sample if len(row) >= width and any(row)), [])

    def fits(cells: list[str]) -> bool:
        numeric = [is_number(own) for own, other in zip(cells, example, strict=False) if is_number(other)]
        return 2 * sum(numeric) >= len(numeric)

    if any(len(line) >= width and not any(line[width:]) and fits(line) for line in lines):
        return True
    # The quote may close in the same column of the very next row.
    rest = first[1:][-(width - position - 1) :] if position < width - 1 else []
    whole = bool(lines) and len(lines[-1]) == position + 1 and len(rest) == width - position - 1
    return whole and fits([*lines[-1], *rest])


def stray_quote(row: int) -> UserError:
    return UserError(
        f'row {row} opens a quote (") that it does not close, which would swallow the rows below. '
        "Remove it, or put the cell in quotes and double the one inside"
    )


def _names(cells: list[str]) -> list[str]:
    names = [re.sub(r"\s*\n\s*", " ", cell).strip() for cell in cells]
    return [name.removeprefix("#").strip() for name in names[:1]] + names[1:]


def _is_data(cells: list[str]) -> bool:
    """Columns without names are often headed 0, 1, 2."""
    given = [cell for cell in cells if cell]
    counted = any(given == [str(first + each) for each in range(len(given))] for first in (0, 1))
    return any(map(is_number, given)) and not counted
