"""Runs, curves and plans from their CSV files, as Offpath writes them or as a spreadsheet saves them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from lzma import LZMAError
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from offpath_bench.data.tables.notation import AMBIGUOUS, OTHER_MARK, Notation, shown_decimal
from offpath_bench.data.tables.table import Place
from offpath_bench.matrix.results.csv_files import (
    FORMAT_VERSION,
    FORMULA,
    VERSION_COLUMN,
    header_of,
    plain_name,
    text_table,
)
from offpath_bench.matrix.results.ids import Ids, is_id, restored_ids, restored_run_ids
from offpath_bench.matrix.results.tables import (
    CELL,
    CURVE_COLUMNS,
    LATER_COLUMNS,
    PLAN_COLUMNS,
    RUN_COLUMNS,
    SCORED,
    SLACK,
    STATUSES,
    Columns,
    Results,
    from_columns,
)
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import require_format
from offpath_bench.tasks.catalog import NO_TASK

# No row lacks these, in the tables that have them.
REQUIRED = [
    "run_id",
    *(name for name in CELL if name != "dataset"),
    "seed",
    "status",
    "iterations",
    VERSION_COLUMN,
]
# These may look like numbers too, and nothing can restore them.
CODES = ["commit", "data_sha256", "version"]
# Spreadsheets show a longer number with an exponent.
SHORT_SEED = 1e11


def read_tables(runs: Path | None, curves: Path | None = None, plan: Path | None = None) -> Results:
    """Together, since one may have an id whole that another has lost."""
    sheets = _Sheet(runs, RUN_COLUMNS), _Sheet(curves, CURVE_COLUMNS), _Sheet(plan, PLAN_COLUMNS)
    of_runs, of_curves, of_plan = sheets
    run_ids, plan_ids = of_runs.ids(), of_plan.ids()
    run_ids = restored_ids(run_ids, [*run_ids, *plan_ids], of_runs.lost_digits)
    plan_ids = restored_ids(plan_ids, [*run_ids, *plan_ids], of_plan.lost_digits)
    known = (run for run, _, _ in (*run_ids, *plan_ids))
    curve_ids = restored_run_ids(of_curves.bare("run_id"), known, of_curves.lost_digits)
    return Results(
        _checked_runs(of_runs, run_ids),
        of_curves.typed({"run_id": curve_ids}),
        of_plan.typed(_id_columns(plan_ids)),
        tuple(f"{sheet.path}: {note}" for sheet in sheets for note in sheet.notes),
    )


def _id_columns(ids: list[Ids]) -> dict[str, list[Any]]:
    runs, cells, seeds = zip(*ids, strict=True) if ids else ((), (), ())
    return {"run_id": list(runs), "cell_id": list(cells), "seed": [*map(int, seeds)]}


def _checked_runs(sheet: "_Sheet", ids: list[Ids]) -> pd.DataFrame:
    statuses = [each.lower() for each in sheet.cells["status"]]
    sheet.require(
        "status", [each in STATUSES for each in statuses], f"which is none of {', '.join(STATUSES)}"
    )
    runs = sheet.typed(_id_columns(ids) | {"status": statuses})
    has_return = np.isin(statuses, SCORED) & (sheet.cells["task"] != NO_TASK)
    is_finite = np.isfinite(runs["final_return"].to_numpy())
    sheet.require("final_return", is_finite | ~has_return, "but a finished run has a finite return")
    sheet.require("final_return", has_return | ~is_finite, "but only a finished run on a task has a return")
    outcomes = np.where(is_finite, sheet.cells["final_return"], sheet.cells["fqe_estimate"])
    return runs.assign(**{SLACK: np.array([_slack(each or "", sheet.decimal) for each in outcomes])})


def _slack(text: str, decimal: str) -> float:
    """Half a unit of the last digit that is written."""
    found = re.search(rf"(?:[{decimal}]([0-9]*))?(?:[eE]([-+]?[0-9]{{1,2}}))?$", text)
    assert found is not None
    return 10.0 ** (int(found[2] or 0) - len(found[1] or "")) / 2


class _Sheet:
    """A file's cells as text, with None for an empty one. Without a file, it has no rows."""

    def __init__(self, path: Path | None, columns: Columns) -> None:
        self.path, self.columns, self.decimal = path, columns, "."
        self.notes: list[str] = []
        self.cells = {name: np.empty(0, object) for name in (*columns, VERSION_COLUMN)}
        if path is None:
            return
        # Arrow words a missing file in its own way.
        path.stat()
        with self._naming_the_file():
            absent = self._load(path)
        for version in np.unique(self._numbers(VERSION_COLUMN)):
            if not np.isnan(version):
                require_format(path, int(version) if version.is_integer() else version, FORMAT_VERSION)
        if absent:
            raise UserError(f"{path}: its header has no column {absent[0]!r}")
        for name in (name for name in REQUIRED if name in self.cells):
            self.require(name, pd.notna(self.cells[name]), "but every row has one")

    def ids(self) -> list[Ids]:
        """The seeds stay text too, since a float would round a long one."""
        numbers = self._numbers("seed")
        self.require("seed", (numbers >= 0) & _is_whole(numbers), "which is no whole number from 0 up")
        seeds = [
            str(int(number)) if number < SHORT_SEED else text
            for text, number in zip(self.bare("seed"), numbers, strict=True)
        ]
        forms = [re.fullmatch(r"[0-9]+|[0-9.]+e\+?[0-9]+", each) for each in seeds]
        self.require("seed", [*map(bool, forms)], "which is no seed")
        return list(zip(self.bare("run_id"), self.bare("cell_id"), seeds, strict=True))

    def bare(self, name: str) -> list[str]:
        """Ids without what keeps them text in a spreadsheet, and in plain notation if they became numbers."""

        def plain(text: str) -> str:
            text, other = "".join(_unguarded_code(text).lower().split()), OTHER_MARK[self.decimal]
            if re.fullmatch(rf"[0-9]{{1,3}}([{other}][0-9]{{3}})+([{self.decimal}]0*)?", text):
                text = text.replace(other, "")
            return re.sub(r"\.0*$", "", text.replace(",", "."))

        return [each if is_id(each) else plain(each) for each in self.cells[name]]

    def typed(self, settled: dict[str, list[Any]]) -> pd.DataFrame:
        others = {name: self._typed(name) for name in self.columns if name not in settled}
        return from_columns(others | settled, self.columns)

    def require(self, name: str, is_valid: Sequence[bool] | np.ndarray, reason: str) -> None:
        if not np.all(is_valid):
            raise self._refusal(int(np.argmin(is_valid)), name, reason)

    def lost_digits(self, row: int, name: str) -> UserError:
        reason = "which Offpath did not write. If a spreadsheet rounded it, copy it from the original"
        return self._refusal(row, name, reason)

    def _load(self, path: Path) -> list[str]:
        """Returns the columns that the file lacks."""
        wanted = list(self.cells)
        header = header_of(path, wanted)
        names = [plain_name(name) for name in header.names]
        if twice := [name for name in wanted if names.count(name) > 1]:
            raise UserError(f"its header, in row {header.row}, has the column {twice[0]!r} twice")
        if "run_id" not in names:
            raise UserError("no header has a column 'run_id', so it is not as `offpath run` writes it")
        table = text_table(path, header, wanted)
        found = {plain_name(name): cells for name, cells in table.columns.items()}
        ids = found.get("run_id", np.empty(0, object))
        cells = {name: found.get(name, np.full(len(ids), None)) for name in wanted}
        # A total or a remark below the table, and the header of a second table that was pasted there.
        marks = [cells[name] for name in ("cell_id", "status", VERSION_COLUMN) if name in cells]
        is_note = pd.isna(marks).all(axis=0)
        is_note[is_note] = [not is_id(each or "") for each in ids[is_note]]
        rows = np.flatnonzero(~is_note & (ids != header.names[names.index("run_id")]))
        self.notes += table.warnings
        if is_note.any():
            self.notes.append(
                f"{is_note.sum():,} row(s) hold no run, first {table.place(int(is_note.argmax()))}"
            )
        self.cells = {name: each[rows] for name, each in cells.items()}
        self.place: Place = lambda row: table.place(rows[row])
        self.decimal = self._find_decimal(header.delimiter)
        return [name for name in wanted if name not in (*names, *LATER_COLUMNS)]

    def _find_decimal(self, delimiter: str) -> str:
        numeric = {name: self.cells[name] for name, kind in self.columns.items() if kind != "string"}
        distinct = {name: [*filter(None, dict.fromkeys(cells))] for name, cells in numeric.items()}
        if shown := shown_decimal(chain(*distinct.values())):
            return shown
        for name, cells in distinct.items():
            for cell in (each for each in cells if re.fullmatch(AMBIGUOUS, each)):
                # Between commas, 1.234 is Offpath's own writing, and a count of 1,234 is no fraction.
                if delimiter != "," or ("," in cell and self.columns[name] == "float64"):
                    raise UserError(
                        f"{self._where(list(numeric[name]).index(cell), name)} is {cell!r}, which may be a "
                        "fraction or thousands; save the file with more decimals, or no thousands separator"
                    )
        return "."

    def _typed(self, name: str) -> Any:
        cells, kind = self.cells[name], self.columns[name]
        if kind == "string":
            unguarded = _unguarded_code if name in CODES else partial(re.sub, f"^'({FORMULA})", r"\1")
            return [unguarded(each) if each and each[0] in "'=" else each for each in cells]
        numbers = self._numbers(name)
        if kind == "Int64":
            is_absent = np.isnan(numbers) & (name not in REQUIRED)
            self.require(
                name, _is_whole(numbers) & (abs(numbers) < 2**63) | is_absent, "which is no whole number"
            )
        return numbers

    def _numbers(self, name: str) -> np.ndarray:
        if self.decimal == ".":
            with suppress(ValueError):
                return self.cells[name].astype(float)
        # A guard against formulas may have put an apostrophe before a minus sign.
        cells = np.array([each and each.removeprefix("'") for each in self.cells[name]], object)
        # In a count, 10,000 is no fraction.
        notation = Notation(self.decimal, by_user=self.columns.get(name) != "float64")
        with self._naming_the_file():
            return notation.parse(cells, lambda row: self._where(row, name))

    def _where(self, row: int, name: str) -> str:
        return f"{self.place(row)}, column {name!r}"

    def _refusal(self, row: int, name: str, reason: str) -> UserError:
        shown = "empty" if (cell := self.cells[name][row]) is None else f"{cell!r:.60}"
        return UserError(f"{self.path}: {self._where(row, name)} is {shown}, {reason}")

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, BadZipFile, LZMAError) as error:
            # Only logs have that flag.
            raise UserError(f"{self.path}: {str(error).replace(', which --decimal sets', '')}") from error


def _is_whole(numbers: np.ndarray) -> np.ndarray:
    return np.isfinite(numbers) & (numbers == numbers.round())


def _unguarded_code(text: str) -> str:
    """'0123 and ="0123" keep digits from becoming a number."""
    return re.sub("""^'|^="(.*)"$""", r"\1", text)
