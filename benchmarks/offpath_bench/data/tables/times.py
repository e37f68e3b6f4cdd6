"""Dates and times of day, as seconds."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from offpath_bench.data.tables.table import Place
from offpath_bench.support.errors import UserError


def seconds(cells: np.ndarray, where: Place, strict: bool = True) -> np.ndarray:
    """Since 1970, or since midnight for a time of day. NaN where a cell is missing.

    Unless it is `strict`, so is a cell that is no date, and of two readings the steadier one is taken.
    """
    if cells.dtype.kind in "Mm":
        return _since_zero(cells)
    codes, distinct = pd.factorize(cells)
    text = pd.Series([str(each).strip() for each in distinct], dtype=object)
    best, *others = sorted(
        _readings(text), key=lambda each: (np.isnan(each).sum(), np.nansum(np.abs(np.diff(each))))
    )
    if not strict:
        return np.append(best, np.nan)[codes]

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
    first = next((each for each in text if re.search("[0-9]", each)), "")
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
    return _since_zero(dates.dt.tz_convert(None).to_numpy())


def _since_zero(times: np.ndarray) -> np.ndarray:
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")


def compact_dates(numbers: np.ndarray) -> np.ndarray | None:
    """The seconds of numbers such as 20310325 or 203103251030, if all are such."""
    digits = len(f"{numbers[0]:.0f}")
    if (
        digits not in (8, 12, 14)
        or not 19 <= numbers[0] / 10 ** (digits - 2) < 22
        or (numbers % 1 != 0).any()
    ):
        return None
    found = _dates(pd.Series(numbers.astype(np.int64).astype(str)), "%Y%m%d%H%M%S"[: digits - 2])
    return None if np.isnan(found).any() else found
