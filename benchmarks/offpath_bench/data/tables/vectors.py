"""Vectors in a cell of text, as Python, NumPy and torch print them."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offpath_bench.data.tables.notation import MISSING_WORDS, Notation
from offpath_bench.support.errors import UserError

# A number alone in round brackets is an accountant's negative one.
VECTOR = r"(?s)\s*(?:\[.*\]|\((?:.*, .*|.*,)\)|(?:array|tensor)\(\[.*\))\s*"
PUNCTUATION = r"(?:dtype|device|grad_fn)=[^,)]*|(?:np\.\w+|array|tensor)\(|[\[\](),;]"


def holds_vectors(cells: np.ndarray) -> bool:
    written = (each for each in cells if isinstance(each, str) and each.lower() not in MISSING_WORDS)
    first = next(written, "")
    return bool(re.fullmatch(VECTOR, first) and re.search(r"(?i)\W(?:[0-9]|nan|true|false)", first))


def parse_vectors(cells: np.ndarray, where: Callable[[int], str]) -> np.ndarray:
    text = pd.Series(cells, dtype="string").fillna("").str.strip()
    rows = np.flatnonzero(~text.str.lower().isin(MISSING_WORDS))
    bare = pc.replace_substring_regex(pa.array(text.iloc[rows]), PUNCTUATION, " ")
    parts = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(bare))
    lengths = pc.list_value_length(parts).to_numpy()
    ((width, _),) = Counter(lengths.tolist()).most_common(1)
    if (odd := rows[lengths != width]).size:
        row = int(odd[0])
        raise UserError(f"{where(row)} is {cells[row]!r:.60}, and most cells there hold {width} numbers")
    words = pc.list_flatten(parts)
    if (gap := pc.index(words, "...").as_py()) >= 0:
        raise UserError(
            f"{where(int(rows[gap // width]))} was shortened with '...' when it was printed, so its numbers "
            "are lost. Save the vectors as lists, or as Parquet"
        )
    try:
        numbers = words.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        numbers = Notation().parse(
            words.to_numpy(zero_copy_only=False), lambda word: f"a part of {where(int(rows[word // width]))}"
        )
    vectors = np.full((len(cells), width), np.nan)
    vectors[rows] = numbers.reshape(-1, width)
    return vectors
