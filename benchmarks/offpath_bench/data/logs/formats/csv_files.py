"""A CSV file's header, delimiter and decimal mark. Rows are numbered as a spreadsheet shows them."""

import csv
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from offpath_bench.data.logs.formats.cells import AMBIGUOUS, Notation, shown_decimal
from offpath_bench.data.logs.formats.tables import block_rows, read_blocks
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.roles import Given, Roles, count_roles, find_roles
from offpath_bench.data.logs.rows import Rows
from offpath_bench.support.errors import UserError

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 100
MAX_HEADER_LENGTH = 1_000_000
SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Header:
    row: int
    delimiter: str
    names: list[str]
    # The position in the file of the row below.
    end: int


def read_csv(path: Path, reading: Reading) -> Rows:
    # Numbers are the same bytes in any encoding that a spreadsheet calls CSV.
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        header = _find_header(file, reading.columns)
        roles = find_roles(header.names, reading.columns)
        notation = Notation.given(reading.decimal) if reading.decimal else _find_notation(file, header, roles)
        blocks = _blocks(file, header, roles, notation.decimal)
        return read_blocks(blocks, header.names, roles, notation, "row {}".format)


def _find_header(file: TextIO, given: Given) -> Header:
    """The first of the lines that name the most roles, so that a title above it is passed over."""
    candidates = []
    for row in range(1, MAX_LINES_ABOVE_HEADER + 2):
        line = file.readline(MAX_HEADER_LENGTH)
        if "\0" in line:
            raise UserError("it is not UTF-8 text; save it as CSV UTF-8")
        for delimiter in DELIMITERS if line.strip() else ():
            cells = next(csv.reader([line.strip("\n")], delimiter=delimiter, skipinitialspace=True))
            # NumPy's `savetxt` writes the header as a comment.
            names = [cells[0].removeprefix("#").strip(), *(cell.strip() for cell in cells[1:])]
            candidates.append(Header(row, delimiter, names, file.tell()))
    if not candidates:
        raise UserError("it is empty")
    return max(candidates, key=lambda each: (count_roles(each.names, given), sum(map(bool, each.names))))


def _find_notation(file: TextIO, header: Header, roles: Roles) -> Notation:
    file.seek(header.end)
    numeric = {header.names.index(name) for role, own in roles.items() if role != "episode" for name in own}
    sample = islice(csv.reader(file, delimiter=header.delimiter, skipinitialspace=True), SAMPLED_ROWS)
    cells = {
        (row, column): cell.strip()
        for row, line in enumerate(sample, header.row + 1)
        for column, cell in enumerate(line)
        if column in numeric
    }
    if known := shown_decimal(cells.values()):
        return Notation(known)
    for (row, column), cell in cells.items() if header.delimiter != "," else ():
        if re.fullmatch(AMBIGUOUS, cell):
            raise UserError(
                f"row {row}, column {header.names[column]!r} is {cell!r}, "
                "which may be a fraction or thousands. Give the decimal mark with --decimal"
            )
    return Notation(None, "," if header.delimiter == ";" else ".")


def _blocks(file: TextIO, header: Header, roles: Roles, decimal: str) -> Iterator[pd.DataFrame]:
    file.seek(header.end)
    width = len(header.names)
    settings: dict[str, Any] = {
        # Pandas may drop a row's surplus cells in silence; one more column shows them.
        "names": range(width + 1),
        "dtype": {header.names.index(name): str for name in roles.get("episode", ())},
        "sep": header.delimiter,
        "decimal": "." if decimal == header.delimiter else decimal,
        "index_col": False,
        "skip_blank_lines": False,
        "skipinitialspace": True,
        "keep_default_na": False,
        "na_values": [""],
        "low_memory": False,
    }
    if decimal == header.delimiter:
        # Such numbers are in quotes, and a point in one is no decimal mark.
        settings["dtype"] = str
    try:
        with (
            warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning),
            pd.read_csv(file, chunksize=block_rows(width), **settings) as reader,
        ):
            for block in reader:
                block = block.set_axis(block.index + header.row + 1).dropna(how="all")
                if len(too_long := block.index[block.iloc[:, width].notna()]):
                    raise UserError(f"row {too_long[0]} has more cells than the header, which has {width}")
                yield block.iloc[:, :width].set_axis(header.names, axis="columns")
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line ([0-9]+)", str(error)):
            row = int(line[1]) + header.row
            raise UserError(f"row {row} has more cells than the header, which has {width}") from None
        raise
