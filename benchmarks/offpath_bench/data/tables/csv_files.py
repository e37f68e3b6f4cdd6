"""A CSV file as a table. Arrow parses it; the code here sees that no row is shifted or swallowed."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from offpath_bench.data.tables.compression import open_bytes
from offpath_bench.data.tables.headers import Header, Score, find_header, records, stray_quote, swallows_rows
from offpath_bench.data.tables.notation import AMBIGUOUS, Notation, shown_decimal
from offpath_bench.data.tables.table import Choose, Kind, NoRows, Table
from offpath_bench.support.errors import UserError

# Also the longest row.
BLOCK_BYTES = 2**20
DATE = r"\s*(?:[0-9]{4}([-/])[0-9]{1,2}\1[0-9]{1,2}|[0-9]{1,2}([-/.])[0-9]{1,2}\2[0-9]{4})(?![0-9]).*"


def read_csv(path: Path, score: Score, choose: Choose, decimal: str | None = None) -> Table:
    """Empty rows are passed over. A row's `place` is its number in a spreadsheet."""
    header = find_header(path, score)
    first = next((row for row in header.sample if any(row)), [])
    dated = [name for name, cell in zip(header.names, first, strict=False) if re.fullmatch(DATE, cell)]
    chosen = choose(header.names, dated)
    kinds = {position: chosen[name] for position, name in enumerate(header.names) if name in chosen}
    notation = Notation.given(decimal) if decimal else _find_notation(header, kinds)
    body = _Body(path, header, kinds, notation.decimal)
    # Numbers that a later block shows to be text must be read again, as they are written.
    if mixed := [position for position, column in body.columns.items() if column.numbers and column.texts]:
        body = _Body(path, header, kinds | dict.fromkeys(mixed, "text"), notation.decimal)
    # Arrow would keep the blocks that it read ahead.
    pa.default_memory_pool().release_unused()
    order, numbers = body.order()
    if header.row and all(name.isdigit() for name in header.names):
        body.warnings.append(f"row {header.row} counts upwards, so it is read as the header and not as data")
    columns = {header.names[position]: body.columns.pop(position).cells()[order] for position in kinds}
    return Table(
        header.names, columns, lambda row: f"row {numbers[row]}", notation, body.warnings, of_records=True
    )


def _find_notation(header: Header, kinds: Mapping[int, str]) -> Notation:
    cells = {
        (row, column): cell.strip()
        for row, line in enumerate(header.sample, header.row + 1)
        for column, cell in enumerate(line)
        if kinds.get(column) in ("numbers", "float32")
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


class _Body:
    """The rows below a header, read in blocks. `kinds` has the wanted columns by their positions."""

    def __init__(self, path: Path, header: Header, kinds: Mapping[int, Kind], decimal: str) -> None:
        self.header, self.width = header, len(header.names)
        self.columns = {position: _Column(kind, decimal) for position, kind in kinds.items()}
        self.warnings: list[str] = []
        # Rows with another number of cells than the header, by their numbers. They make the last block.
        self.uneven: dict[int, str] = {}
        self.filled: list[np.ndarray] = []
        self.last_cell_empty = False
        for columns in self._read(path):
            self.filled.append(np.any([_filled(column) for column in columns], 0))
            self.last_cell_empty |= (self.filled[-1] & ~_filled(columns[-1])).any()
            for position, own in self.columns.items():
                own.add(columns[position])

    def order(self) -> tuple[np.ndarray | slice, np.ndarray]:
        """Where the rows that are not empty lie in the blocks, and their numbers."""
        if not any(each.any() for each in self.filled):
            raise NoRows("it has a header, and no rows")
        filled = np.concatenate(self.filled)
        numbers = np.append(self._even_numbers(len(filled) - len(self.uneven)), [*self.uneven]).astype(int)
        if filled.all() and not self.uneven:
            return slice(None), numbers
        order = np.flatnonzero(filled)[np.argsort(numbers[filled])]
        return order, numbers[order]

    def _read(self, path: Path) -> Iterator[list[pa.Array]]:
        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            self.uneven[row.number] = row.text
            return "skip"

        if not self.header.sample:
            return
        names, count = [str(position) for position in range(self.width)], 0
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=BLOCK_BYTES,
            column_names=names,
            skip_rows_after_names=self.header.row,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        )
        # As bytes, since an ignored note may be in any encoding.
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()), null_values=[""], strings_can_be_null=True
        )
        try:
            for batch in pyarrow.csv.open_csv(open_bytes(path), reading, parsing, converting):
                if swallowing := [
                    row for each in enumerate(batch.columns) for row in self._swallowing(*each)
                ]:
                    raise stray_quote(self._even_numbers(count + min(swallowing) + 1)[-1])
                count += len(batch)
                yield batch.columns
        except pa.ArrowInvalid as error:
            if "straddl" not in str(error):
                raise
            raise UserError(
                f"row {self._even_numbers(count + 1)[-1]} is over {BLOCK_BYTES:,} bytes long. "
                'It may open a quote (") that it does not close'
            ) from None
        if self.uneven:
            yield [pa.array(column, pa.binary()) for column in zip(*self._evened(), strict=True)]

    def _even_numbers(self, count: int) -> np.ndarray:
        numbers = self.header.row + 1 + np.arange(count + len(self.uneven))
        return numbers[~np.isin(numbers, [*self.uneven])][:count]

    def _swallowing(self, position: int, column: pa.Array) -> Iterator[int]:
        if (data := column.buffers()[2]) and any(end in data.to_pybytes() for end in (b"\n", b"\r")):
            for row, cell in enumerate(column.to_pylist()):
                if cell and swallows_rows(cell.decode("latin-1"), position, self.header):
                    yield row

    def _evened(self) -> Iterator[list[str | None]]:
        """Empty cells at a row's end may be left off, or added, unless that could hide a shift."""
        delimiter, width = self.header.delimiter, self.width
        rows = {
            number: [each.strip() or None for each in next(records(text, delimiter), [text])]
            for number, text in self.uneven.items()
        }
        lengths = {number: len(cells) for number, cells in rows.items() if any(cells)}
        usual = width if any(map(np.any, self.filled)) else max(min(lengths.values(), default=0), width)
        may_be_empty = self.last_cell_empty or any(
            length <= usual and not any(rows[number][width - 1 :]) for number, length in lengths.items()
        )
        for number, cells in rows.items():
            # A quote that closes in another column leaves more or fewer cells.
            misshapen = any(cells[width:]) or len(cells) < width
            for position, cell in ((at, each) for at, each in enumerate(cells) if each and "\n" in each):
                if (misshapen and delimiter in cell) or swallows_rows(cell, position, self.header):
                    raise stray_quote(number)
            if any(cells[width:]) or (len(cells) > usual and cells[width - 1] and may_be_empty):
                raise UserError(f"row {number} has more cells than the header, which has {width}")
            yield (cells + [None] * width)[:width]
        short = [number for number, length in lengths.items() if length < width]
        if short and self.header.names[-1]:
            self.warnings.append(
                f"{len(short):,} rows have fewer cells than the header, first row {short[0]}. "
                "Their last cells are taken to be empty; if an earlier one is lost, its columns are shifted"
            )


def _filled(column: pa.Array) -> np.ndarray:
    return column.is_valid().to_numpy(zero_copy_only=False)


class _Column:
    """Numbers for as long as each cell is a plain one with this decimal mark, and otherwise text."""

    def __init__(self, kind: Kind, decimal: str) -> None:
        self.mark, self.dtype = None if kind == "text" else decimal, "f4" if kind == "float32" else "f8"
        # It grows in place, where joining blocks would hold them twice.
        self.numbers = bytearray()
        self.texts: list[pa.Array] = []

    def add(self, block: pa.Array) -> None:
        if self.mark and not self.texts:
            with suppress(pa.ArrowInvalid):
                text = pc.ascii_trim_whitespace(block.cast(pa.string()))
                if self.mark == ",":
                    # A point is then no decimal mark, and must not pass for one.
                    text = pc.replace_substring(pc.replace_substring(text, ".", " "), ",", ".")
                numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
                if not (np.abs(numbers) > np.finfo(np.float32).max).any():
                    self.numbers += numbers.astype(self.dtype).tobytes()
                    return
        self.texts.append(block)

    def cells(self) -> np.ndarray:
        if not self.texts:
            return np.frombuffer(self.numbers, self.dtype)
        column = pa.chunked_array(self.texts)
        distinct = column.unique()
        texts = [
            each and _unquoted(each.decode("utf-8", "backslashreplace")) for each in distinct.to_pylist()
        ]
        return np.array(texts, object)[pc.index_in(column, distinct).to_numpy()]


def _unquoted(cell: str) -> str | None:
    """Arrow leaves the quotes on a cell that follows a delimiter and a space."""
    if cell.startswith(' "') and cell.endswith('"'):
        cell = cell[2:-1].replace('""', '"')
    return cell.strip() or None
