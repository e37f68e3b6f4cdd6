"""From any source to checked logs."""

import csv
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os.path import commonpath
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import BadZipFile

import pandas as pd
from pyarrow import ArrowException

from offpath_bench.data.logs.assembly import assemble
from offpath_bench.data.logs.columns.parts import Parts
from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.data.logs.columns.selection import Selection
from offpath_bench.data.logs.dataset import Logs
from offpath_bench.data.logs.formats import arrays
from offpath_bench.data.logs.formats.minari_files import read_minari
from offpath_bench.data.logs.locations import KINDS, Paths, files_of, kind_of, shown
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.spaces.decoding import Columns
from offpath_bench.data.tables.arrow import read_parquet
from offpath_bench.data.tables.csv_files import read_csv
from offpath_bench.data.tables.frames import read_in_memory
from offpath_bench.data.tables.json_files import read_json
from offpath_bench.data.tables.table import NoRows, Table
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task

LogSource = Paths | pd.DataFrame | Mapping[str, Any]

# What the formats' libraries raise on a damaged file.
DAMAGE = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    EOFError,
    ArrowException,
    BadZipFile,
    zlib.error,
    lzma.LZMAError,
    csv.Error,
)


def read_logs(
    source: LogSource,
    reading: Reading,
    task: Task | None = None,
    discrete: bool = False,
    clones: bool = False,
    like: Columns | None = None,
) -> Logs:
    """For a `discrete` algorithm, whole numbers are choices. One that `clones` needs no reward.

    `like` is an earlier run's, and says which action each column of a mask stands for.
    """
    if task and task.spaces is None:
        raise UserError(
            f"logs cannot have the task {task.name}: {task.unsupported or 'it is not from Gymnasium'}"
        )
    selection = Selection(reading, needs_reward=not clones)
    parts = Parts(selection)
    if isinstance(source, pd.DataFrame | Mapping):
        parts.add([read_in_memory(source, selection)])
        return assemble(parts, False, task, discrete, like)
    if not all(
        isinstance(each, str | Path) for each in (source if isinstance(source, list | tuple) else [source])
    ):
        raise TypeError(
            f"a source is a path, a list of paths, a DataFrame or a mapping of arrays, "
            f"not a {type(source).__name__}"
        )
    files, passed_over = files_of(source)
    with _naming(shown(source)):
        if passed_over:
            parts.warnings.append(f"these files are not read: {listed([each.name for each in passed_over])}")
        if len(files) == 1:
            parts.add(_read_file(files[0], selection))
        else:
            _add_files(parts, files)
        return assemble(parts, 1 < len(parts) <= len(files), task, discrete, like)


def _add_files(parts: Parts, files: Sequence[Path]) -> None:
    selection, root = parts.selection, commonpath(files)
    by_file = any("file" in names for names in selection.reading.columns.values())
    for path in files:
        name = path.relative_to(root).as_posix()
        # Partitioned Parquet keeps a column in its folders' names, as in patient=7/part-0.parquet.
        partitions = {key: unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)/", name)}
        selection.constants = partitions | ({"file": name} if by_file else {})
        with _naming(name):
            try:
                parts.add(_read_file(path, selection), f"{name}, ")
            except NoRows:
                parts.warnings.append(f"{name} has no rows")


def _read_file(path: Path, selection: Selection) -> Iterable[Table]:
    if path.is_dir():
        return read_minari(path / "data", selection)
    if not path.stat().st_size:
        raise NoRows("it is empty")
    match kind_of(path):
        case "CSV":
            return [read_csv(path, selection.score, selection, selection.reading.decimal)]
        case "Parquet":
            return [read_parquet(path, selection)]
        case "JSON":
            return [read_json(path, selection)]
        case "NumPy":
            return arrays.read_npz(path, selection)
        case "HDF5":
            return arrays.read_hdf5(path, selection)
    raise UserError(
        f"its name must end in {', '.join(KINDS)}; text may be compressed too. "
        "Save a workbook as CSV; pickles are never read"
    )


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except DAMAGE as error:
        raise UserError(f"{name} cannot be read: {type(error).__name__}: {error}") from error
