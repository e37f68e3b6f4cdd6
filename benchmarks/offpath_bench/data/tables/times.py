"""Dates and times of day, as seconds."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from offpath_bench.data.tables.table import Place
from offpath_bench.support.errors import UserError


def seconds(cells: np.ndarray, where: Place) -> np.ndarray:
    """Since 1970, or since midnight for a time of day. NaN where a cell is missing."""
    if cells.dtype.kind in "Mm":
        return (cells - np.zeros((), "M8[s]" if cells.dtype.kind == "M" else "m8[s]")) / np.timedelta64(
            1, "s"
        )
    codes, distinct = pd.factorize(cells)
    text = pd.Series([str(each).strip() for each in distinct], dtype=object)
    best, *others = sorted(_readings(text), key=lambda each: np.isnan(each).sum())

    def cell(index: np.intp) -> str:
        return f"{where(int((codes == index).argmax()))} is {text[int(index)]!r:.60}"

    if np.isnan(best).any():
        raise UserError(f"{cell(np.isnan(best).argmax())}, which is no date or time like the column's others")
    for other in others:
        differs = ~np.isclose(other - other[:1], best - best[:1], rtol=0, atol=1e-3)
        if differs.any() and not np.isnan(other).any():
            raise UserError(
                f"{cell(differs.argmax())}, whose day may come before or after its month. "
                "Write the year first, as in 2031-03-25"
            )
    return np.append(best, np.nan)[codes]


def _readings(text: pd.Series) -> list[np.ndarray]:
    # Pandas guesses no format for 3/25/31, which is how Excel saves a date.
    text = text.str.replace(r"^([0-9]{1,2}([-/.])[0-9]{1,2}\2)([0-9]{2})(?![0-9])", r"\g<1>20\3", regex=True)
    first = text[0] if len(text) else ""
    if re.fullmatch(r"(?:[0-9]+ days? )?[0-9]+:[0-9]{2}(?::[0-9.]+)?", first):
        padded = text.str.replace(r"^([0-9]+:[0-9]+)$", r"\1:00", regex=True)
        return [pd.to_timedelta(padded, errors="coerce").dt.total_seconds().to_numpy()]
    if re.match(r"[0-9]{4}-[0-9]{2}", first):
        return [_dates(text, "ISO8601")]
    # With the year first the month is second, and with points between the day is first.
    day_first = [False] if re.match(r"[0-9]{4}", first) else [True] if "." in first[:3] else [False, True]
    # It guesses a twelve-hour clock only from a time in the morning.
    first = re.sub(r"(?i)[0-9]+(:[0-9:.]+ ?)[AP]M", r"11\1AM", first)
    with warnings.catch_warnings(action="ignore"):
        formats = {guess_datetime_format(first, dayfirst=each) for each in day_first}
    return [_dates(text, each) for each in formats if each] or [np.full(len(text), np.nan)]


def _dates(text: pd.Series, layout: str) -> np.ndarray:
    dates = pd.to_datetime(text, format=layout, errors="coerce", utc=True)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
