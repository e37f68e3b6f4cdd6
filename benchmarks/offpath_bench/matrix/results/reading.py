"""Runs, curves and plans from their CSV files, as Offpath writes them or as a spreadsheet saves them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from offpath_bench.data.tables.notation import AMBIGUOUS, Notation, shown_decimal
from offpath_bench.matrix.results.csv_files import (
    FORMAT_VERSION,
    FORMULA,
    VERSION_COLUMN,
    header_of,
    plain_name,
    text_table,
)
from offpath_bench.matrix.results.ids import restored_ids, restored_run_ids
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
    rounded,
)
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import require_format
from offpath_bench.tasks.catalog import NO_TASK

IDS = ["run_id", "cell_id"]
# No row lacks these, in the tables that have them.
REQUIRED = [
    "run_id",
    *(name for name in CELL if name != "dataset"),
    "seed",
    "status",
    "iterations",
    VERSION_COLUMN,
]
LOST_DIGITS = (
    "which a spreadsheet may have rounded; copy it from the original file, with the column formatted as text"
)


def read_tables(runs: Path | None, curves: Path | None = None, plan: Path | None = None) -> Results:
    """Together, since one may have an id whole that another has lost."""
    sheets = _Sheet(runs, RUN_COLUMNS), _Sheet(curves, CURVE_COLUMNS), _Sheet(plan, PLAN_COLUMNS)
    of_runs, of_curves, of_plan = sheets
    witnesses = pd.concat([of_runs.cells, of_plan.cells])
    of_runs.cells = restored_ids(of_runs.cells, witnesses, of_runs.lost_digits)
    of_plan.cells = restored_ids(
        of_plan.cells, pd.concat([of_runs.cells, of_plan.cells]), of_plan.lost_digits
    )
    known = [*of_runs.cells["run_id"], *of_plan.cells["run_id"]]
    of_curves.cells["run_id"] = restored_run_ids(of_curves.cells["run_id"], known, of_curves.lost_digits)
    notes = tuple(f"{sheet.path}: {note}" for sheet in sheets for note in sheet.notes)
    return Results(_checked_runs(of_runs), of_curves.typed(), of_plan.typed(), notes)


def _checked_runs(sheet: "_Sheet") -> pd.DataFrame:
    sheet.cells["status"] = sheet.cells["status"].str.lower()
    runs = sheet.typed()
    sheet.require("status", runs["status"].isin(STATUSES), f"which is none of {', '.join(STATUSES)}")
    has_return = runs["status"].isin(SCORED) & (runs["task"] != NO_TASK)
    is_finite = runs["final_return"].abs() < np.inf
    sheet.require("final_return", is_finite | ~has_return, "but a finished run has a finite return")
    sheet.require("final_return", has_return | ~is_finite, "but only a finished run on a task has a return")
    outcome = sheet.cells["final_return"].fillna(sheet.cells["fqe_estimate"]).fillna("")
    digits = outcome.str.lower().str.extract(rf"(?:[{sheet.decimal}]([0-9]*))?(?:e([-+]?[0-9]{{1,3}}))?$")
    power = digits[1].astype(float).fillna(0) - digits[0].str.len().astype(float).fillna(0)
    return runs.assign(**{SLACK: 10.0**power / 2})


class _Sheet:
    """A file's cells as text. A row's label is its index in the reader's table, which knows its number."""

    def __init__(self, path: Path | None, columns: Columns) -> None:
        self.path, self.columns, self.decimal = path, columns, "."
        self.notes: list[str] = []
        self.cells = pd.DataFrame(columns=[*columns, VERSION_COLUMN], dtype="string")
        if path is None:
            return
        with self._naming_the_file():
            self._load(path)
        for version in np.unique(self._numbers(VERSION_COLUMN)):
            if not np.isnan(version):
                require_format(path, int(version) if version.is_integer() else version, FORMAT_VERSION)
        if self.absent:
            raise UserError(f"{path}: its header, in row {self.header_row}, has no column {self.absent[0]!r}")
        for name in self.cells.filter(REQUIRED):
            self.require(str(name), self.cells[name].notna(), "but every row has one")
        for name in self.cells.filter(IDS):
            self.cells[name] = self._bare(self.cells[name].str.lower())
        if "seed" in self.cells:
            self.cells["seed"] = self._seeds()

    def typed(self) -> pd.DataFrame:
        return rounded(pd.DataFrame({name: self._typed(name) for name in self.columns}).astype(self.columns))

    def require(self, name: str, is_valid: pd.Series, reason: str) -> None:
        if not is_valid.all():
            raise self._refusal(is_valid.index[~is_valid.astype(bool)][0], name, reason)

    def lost_digits(self, row: int, name: str) -> UserError:
        return self._refusal(row, name, LOST_DIGITS)

    def _load(self, path: Path) -> None:
        wanted = list(self.cells.columns)
        header = header_of(path, wanted)
        names = [plain_name(name) for name in header.names]
        if twice := [name for name in wanted if names.count(name) > 1]:
            raise UserError(f"its header, in row {header.row}, has the column {twice[0]!r} twice")
        if "run_id" not in names:
            raise UserError("no header has a column 'run_id', so it is not as `offpath run` writes it")
        self.header_row, self.table = header.row, text_table(path, header, wanted)
        self.absent = [name for name in wanted if name not in (*names, *LATER_COLUMNS)]
        self.written = {plain_name(name): cells for name, cells in self.table.columns.items()}
        cells = pd.DataFrame(self.written, columns=wanted, dtype="string")
        # A total or a note below the table, and the header of a second table that was pasted there.
        is_note = cells.filter(["cell_id", "status", "iterations", VERSION_COLUMN]).isna().all(axis="columns")
        is_note &= ~cells["run_id"].str.fullmatch("[0-9a-f]{12}", na=False)
        self.notes += self.table.warnings
        if is_note.any():
            self.notes.append(
                f"{is_note.sum():,} row(s) hold no run, first {self.table.place(int(is_note.argmax()))}"
            )
        self.cells = cells[~is_note & ~cells["run_id"].isin([header.names[names.index("run_id")]])]
        self.decimal = self._find_decimal(header.delimiter)

    def _find_decimal(self, delimiter: str) -> str:
        numeric = self.cells[[name for name, kind in self.columns.items() if kind != "string"]]
        if shown := shown_decimal(cell for _, column in numeric.items() for cell in column.dropna().unique()):
            return shown
        for name, column in numeric.items():
            # Only where commas divide the cells is 1.234 sure to be Offpath's own writing.
            is_unclear = column.str.fullmatch(AMBIGUOUS, na=False)
            if delimiter == ",":
                is_unclear &= column.str.contains(",", na=False) & (self.columns[str(name)] == "float64")
            if is_unclear.any():
                row = is_unclear.index[is_unclear][0]
                raise UserError(
                    f"{self.table.where(str(name))(row)} is {column[row]!r}, which may be a fraction or "
                    "thousands; save the file without thousands separators, or with more decimals"
                )
        return "."

    def _typed(self, name: str) -> pd.Series:
        cells, kind = self.cells[name], self.columns[name]
        if name in ("commit", "data_sha256", "version"):
            return cells.str.replace("""^'|^="(.*)"$""", r"\1", regex=True)
        if kind == "string":
            return cells.str.replace(f"^'({FORMULA})", r"\1", regex=True)
        if name == "seed":
            return pd.Series(pd.array([*map(int, cells)], "Int64"), cells.index)
        numbers = self._numbers(name)
        if kind == "Int64":
            is_whole = (numbers % 1 == 0) & (numbers.abs() < 2**63)
            is_absent = numbers.isna() & (name not in REQUIRED)
            self.require(name, is_whole | is_absent, "which is no whole number")
        return numbers

    def _numbers(self, name: str) -> pd.Series:
        # An exporter's guard against formulas puts an apostrophe before a minus sign.
        cells = self.cells[name].str.removeprefix("'")
        # In a count, 10,000 is no fraction.
        notation = Notation(self.decimal, by_user=self.columns.get(name) != "float64")
        with self._naming_the_file():
            found = notation.parse(
                cells.to_numpy(object, na_value=None), lambda row: self.table.where(name)(cells.index[row])
            )
        return pd.Series(found, cells.index)

    def _seeds(self) -> pd.Series:
        """As text, since a float would round a long one."""
        text, numbers = self._bare(self.cells["seed"]).str.lower(), self._numbers("seed")
        is_valid = (numbers >= 0) & (numbers % 1 == 0) & (numbers < 1e19)
        self.require("seed", is_valid, "which is no whole number from 0 up")
        is_short = numbers < 1e11
        text = text.mask(is_short, numbers.where(is_short, 0).astype("int64").astype("string"))
        is_held = text.map(lambda each: not each.isdigit() or each.endswith("0") or int(each) < 2**63)
        self.require(
            "seed", is_held.astype(bool) & text.str.fullmatch(r"[0-9.]+(e\+?[0-9]+)?"), "which is no seed"
        )
        return text

    def _bare(self, ids: pd.Series) -> pd.Series:
        """Without what keeps an id text in a spreadsheet, and in plain notation if it became a number."""
        other = "," if self.decimal == "." else "."
        ids = ids.str.replace(r"""^=?["']|"$|\s""", "", regex=True)
        is_grouped = ids.str.fullmatch(rf"[0-9]{{1,3}}([{other}][0-9]{{3}})+([{self.decimal}]0*)?")
        return (
            ids.mask(is_grouped, ids.str.replace(other, ""))
            .str.replace(",", ".")
            .str.replace(r"\.0*$", "", regex=True)
        )

    def _refusal(self, row: int, name: str, reason: str) -> UserError:
        cell = self.written[name][row]
        shown = "empty" if cell is None else f"{cell!r:.60}"
        return UserError(f"{self.path}: {self.table.where(name)(row)} is {shown}, {reason}")

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            # That flag is for logs.
            raise UserError(f"{self.path}: {re.sub(', which --decimal sets', '', str(error))}") from error
