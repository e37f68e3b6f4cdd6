"""From any source to checked logs."""

import csv
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from offpath_bench.data.logs import boundaries
from offpath_bench.data.logs.actions import find_actions, fitted
from offpath_bench.data.logs.dataset import Logs, Steps
from offpath_bench.data.logs.formats import arrays, tables
from offpath_bench.data.logs.formats.csv_files import read_csv
from offpath_bench.data.logs.formats.minari_files import read_minari
from offpath_bench.data.logs.locations import locate
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.roles import listed, suspicious
from offpath_bench.data.logs.rows import Rows
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.spaces import Spaces

LogSource = str | Path | pd.DataFrame | Mapping[str, Any]

# What the formats' libraries raise on a damaged file.
DAMAGE = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    EOFError,
    BadZipFile,
    zlib.error,
    csv.Error,
)


def read_logs(source: LogSource, reading: Reading, task: Task | None = None, discrete: bool = False) -> Logs:
    """`discrete` lets undeclared whole numbers be taken as choices, for an algorithm that needs them."""
    if task and task.spaces is None:
        raise UserError(
            f"logs cannot have the task {task.name}: {task.unsupported or 'it is not from Gymnasium'}"
        )
    if not isinstance(source, str | Path):
        return _assemble(_read_from_memory(source, reading), reading, task, discrete)
    path = locate(source)
    try:
        return _assemble(_read_file(path, reading), reading, task, discrete)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    except DAMAGE as error:
        raise UserError(f"{source} cannot be read: {type(error).__name__}: {error}") from error


def _read_from_memory(source: Any, reading: Reading) -> Rows:
    if isinstance(source, pd.DataFrame):
        return tables.read_frame(source, reading)
    if isinstance(source, Mapping):
        return arrays.read_mapping(source, reading.columns)
    raise TypeError(f"a source is a path, a DataFrame or a mapping of arrays, not a {type(source).__name__}")


def _read_file(path: Path, reading: Reading) -> Rows:
    if path.is_dir():
        if reading.columns:
            raise UserError("a Minari dataset has no columns to name")
        return read_minari(path / "data")
    if not path.stat().st_size:
        raise UserError("it is empty")
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            return read_csv(path, reading)
        case ".parquet" | ".pq":
            return tables.read_parquet(path, reading)
        case ".npz":
            return arrays.read_npz(path, reading.columns)
        case ".h5" | ".hdf5":
            return arrays.read_hdf5(path, reading.columns)
    raise UserError(
        "its name must end in .csv, .tsv, .txt, .parquet, .pq, .npz, .h5 or .hdf5. "
        "Save a workbook as CSV; pickles are never read"
    )


def _assemble(rows: Rows, reading: Reading, task: Task | None, discrete: bool) -> Logs:
    values = rows.values
    if not len(values["reward"]):
        raise UserError("it has no steps")
    width = values["observation"].shape[1]
    if (next_width := values.get("next_observation", values["observation"]).shape[1]) != width:
        raise UserError(f"its observations have {width} columns, and its next observations {next_width}")
    if task and task.spaces and task.spaces.observation_size != width:
        raise UserError(
            f"its observations have {width} columns, and {task.name}'s {task.spaces.observation_size}"
        )
    if task and rows.task not in (None, task.name, task.name.rpartition(":")[2]):
        rows.warnings.append(f"the data comes from {rows.task}, and the task is {task.name}")
    if near := suspicious(rows.ignored, reading.columns):
        rows.warnings.append(
            f"ignored {listed(near)}; to read such a column, name it with --column ROLE=NAMES"
        )
    space, origin = find_actions(rows, reading, task, discrete)
    values["action"] = fitted(rows, space, reading.clip_actions)
    boundaries.put_in_order(rows)
    ends, terminated = boundaries.find_ends(rows, reading.time_limit, task.time_limit if task else None)
    steps = Steps(
        values["observation"],
        values["action"],
        values["reward"],
        terminated,
        ends,
        values.get("next_observation"),
    )
    if steps.dropped.all():
        raise UserError("no step is left: every episode is one row, cut off, with no next observation")
    return Logs(
        steps=steps,
        spaces=Spaces(width, space),
        actions_from=origin,
        observation_names=rows.names["observation"],
        action_names=rows.names["action"],
        ignored=rows.ignored,
        warnings=rows.warnings,
    )
