"""JSON as a table: an object on each line, or an array of objects."""

import json
import re
from pathlib import Path

import pandas as pd

from offpath_bench.data.tables.compression import open_bytes
from offpath_bench.data.tables.frames import read_frame
from offpath_bench.data.tables.table import Choose, Table
from offpath_bench.support.errors import UserError

CONTENT = re.compile(r"\S")


def read_json(path: Path, choose: Choose) -> Table:
    """Arrow's reader would refuse a NaN, or a field that changes its type, and name no line."""
    with open_bytes(path) as file:
        text = file.read().decode("utf-8-sig", "backslashreplace")
    decoder, values, end = json.JSONDecoder(), [], 0
    while start := CONTENT.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise UserError(f"line {error.lineno}, column {error.colno} is no JSON: {error.msg}") from None
        values.append(value)
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    records = [{"steps": each} if isinstance(each, list) else each for each in records]
    if not records or not all(isinstance(each, dict) for each in records):
        raise UserError("it must hold an object for each step or episode")
    return read_frame(pd.DataFrame(records, dtype=object), choose)
