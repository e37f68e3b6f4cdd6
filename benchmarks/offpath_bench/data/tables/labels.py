"""Cells that name something, such as a category or an id."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from offpath_bench.data.tables.notation import MISSING_WORDS, WORDS
from offpath_bench.data.tables.table import is_ragged
from offpath_bench.data.tables.vectors import holds_vectors

NO_LABELS = {*MISSING_WORDS} - {"none"}


def factorized(
    cells: np.ndarray, decimal: str = ".", verbatim: Collection[object] = ()
) -> tuple[np.ndarray, list[str | int | float]]:
    """Each cell's index among the labels, or -1 if it is missing.

    7, 7.0 and "7" are one label, unless the text is among `verbatim`.
    """
    codes, distinct = pd.factorize(cells)
    # As text, a float32 has the digits that the user gave it.
    values = distinct.astype(str) if distinct.dtype.kind in "fMm" else distinct
    text = distinct.dtype == object
    labels = [
        each if text and each in verbatim else _label(each, decimal if text else ".")
        for each in values.tolist()
    ]
    # Among words, NA may well be a category.
    if all(each.lower() in NO_LABELS for each in labels if isinstance(each, str)) and any(
        isinstance(each, int | float) for each in labels
    ):
        labels = [None if isinstance(each, str) else each for each in labels]
    merged, kept = pd.factorize(np.array([*labels, None], object))
    return merged[codes], kept.tolist()


def lookalikes(cells: np.ndarray) -> set[str]:
    """Codes such as 250.0 that one column has beside 250, and so tells apart."""
    written = {each for each in pd.unique(cells) if isinstance(each, str)} if cells.dtype == object else set()
    wholes = Counter(each.partition(".")[0] for each in written if re.fullmatch(r"-?[0-9]+(\.0*)?", each))
    return {each for each in written if "." in each and wholes[each.partition(".")[0]] > 1}


def holds_words(cells: np.ndarray) -> bool:
    """Whether it is text throughout. One word among numbers is a fault, and so are "5 kg" and dates."""
    if cells.dtype != object or is_ragged(cells) or holds_vectors(cells.ravel()):
        return False
    written = {str(each).strip().lower() for each in pd.unique(cells.ravel()) if each is not None}
    written -= NO_LABELS
    return bool(written - WORDS.keys() - {"none"}) and not any(re.match(r"\W*\d", each) for each in written)


def _label(cell: Any, decimal: str) -> str | int | float | None:
    if isinstance(cell, int | np.integer | np.bool_):
        return int(cell)
    text = unicodedata.normalize("NFC", str(cell)).strip()
    if text.lower() in ("", "nan"):
        return None
    number = WORDS.get(text.lower(), text).replace(decimal, ".")
    # 007 and 1.10 stay text, since 7 and 1.1 may be other ids.
    if whole := re.fullmatch(r"(0|-?[1-9][0-9]{0,30})(?:\.0*)?|-0\.0", number):
        return int(whole[1] or 0)
    return float(number) if re.fullmatch(r"-?(?:0|[1-9][0-9]*)\.[0-9]{0,15}[1-9]", number) else text
