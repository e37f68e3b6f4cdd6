"""Episodes' numbers, from ids of any kind."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from offpath_bench.data.logs.rows import Place
from offpath_bench.support.errors import UserError


class EpisodeIds:
    """Numbers ids in the order of their first rows. An id may span several columns."""

    def __init__(self) -> None:
        self.known: dict[Hashable, int] = {}

    def numbers(self, columns: dict[str, Any], place: Place) -> np.ndarray:
        parts = [_ids(name, cells, place) for name, cells in columns.items()]
        codes, distinct = (parts[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(parts)).factorize()
        return np.array([self.known.setdefault(each, len(self.known)) for each in distinct], np.int64)[codes]


def _ids(name: str, cells: Any, place: Place) -> pd.Index:
    cells = np.asarray(cells)
    if cells.size != len(cells) or any(pd.api.types.is_list_like(cell) for cell in cells.ravel()[:1]):
        raise UserError(f"{name!r} must hold one episode id a step")
    codes, distinct = pd.factorize(cells.ravel())
    stripped = [each.strip() if isinstance(each, str) else each for each in distinct]
    # The code of a missing id is -1.
    missing = np.array([*(str(each).lower() in ("", "nan") for each in stripped), True])[codes]
    if missing.any():
        raise UserError(f"{place(int(missing.argmax()))}, column {name!r} is empty or NaN")
    return pd.Index(stripped)[codes]
