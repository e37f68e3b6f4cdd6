"""Tables to CSV files that are safe in a spreadsheet, and how those files are known again."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from offpath_bench.data.tables.csv_files import read_csv
from offpath_bench.data.tables.headers import Header, find_header
from offpath_bench.data.tables.table import NoRows, Table
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import replacing

FORMAT_VERSION, VERSION_COLUMN = 1, "format_version"
# A spreadsheet would run text with this start. Text that only looks escaped is escaped too, to be read back.
FORMULA = r"'*[=+\-@\t\r]"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    names: list[str] = list(table.select_dtypes("string").columns)
    guarded = {
        name: table[name].str.replace(f"^({FORMULA})", r"'\1", regex=True)
        for name in names
        if any(re.match(FORMULA, each) for each in set(table[name].to_numpy(object, na_value="")))
    }
    with replacing(path) as scratch:
        table = table.assign(**guarded, **{VERSION_COLUMN: FORMAT_VERSION})
        table.to_csv(scratch, index=False, lineterminator="\n")


def is_table(path: Path, columns: Collection[str]) -> bool:
    """Most of the columns will do, since releases add some and people delete some."""
    try:
        names = set(map(plain_name, header_of(path, columns).names))
    except UserError:
        return False
    return VERSION_COLUMN in names and len(names.intersection(columns)) > len(columns) / 2


def addition(path: Path, columns: Collection[str]) -> str | None:
    """Something that was added to one of these files by hand, if anything was."""
    header = header_of(path, columns)
    if added := [name for name in header.names if plain_name(name) not in (*columns, VERSION_COLUMN)]:
        return f"the column {added[0]!r}"
    if header.row > 1:
        return "the text above the header"
    try:
        table = text_table(path, header, [VERSION_COLUMN])
    except ValueError:
        return "a row that cannot be read"
    versions = next(iter(table.columns.values()), ())
    return next((table.place(row) for row, cell in enumerate(versions) if cell is None), None)


def header_of(path: Path, columns: Collection[str]) -> Header:
    return find_header(path, partial(_score, columns))


def text_table(path: Path, header: Header, wanted: Collection[str]) -> Table:
    """No cell is taken for a number, so that ids and seeds keep their digits."""
    chosen = [name for name in header.names if plain_name(name) in wanted]
    score = partial(_score, set(map(plain_name, header.names)) - {""})
    try:
        return read_csv(path, score, lambda names, dated: dict.fromkeys(chosen, "text"))
    except NoRows:
        return Table(header.names, {})


def plain_name(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _score(columns: Collection[str], names: Sequence[str]) -> int:
    return sum(plain_name(name) in columns for name in names)
