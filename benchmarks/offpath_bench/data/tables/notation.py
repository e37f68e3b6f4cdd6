"""Numbers and flags as a spreadsheet writes them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from offpath_bench.support.errors import UserError

# Excel's, in English, German, French, Spanish, Italian, Portuguese and Dutch.
WORDS = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"], "1"),
    **dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], "0"),
}
# In another column these might be compass points or units.
FLAG_WORDS = WORDS | dict.fromkeys(["yes", "y", "t"], "1") | dict.fromkeys(["no", "n", "f"], "0")
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "?")
OTHER_MARK = {".": ",", ",": "."}
# Either a fraction or thousands, such as 1,234.
AMBIGUOUS = r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"


def shown_decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first number that can be read in one way only."""
    for cell in cells:
        found = re.fullmatch(r"[-+−]?[0-9.,'\s]*([.,])[0-9]+(?:[eE][-+]?[0-9]+)?", cell)
        if found and cell.count(found[1]) == 1 and not re.fullmatch(AMBIGUOUS, cell):
            return found[1]
    return None


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+−]?[0-9]*[.,]?[0-9]+\.?(?:[eE][-+]?[0-9]+)?\s*", cell))


@dataclass(frozen=True)
class Notation:
    # The decimal mark, if the user or the numbers themselves have settled it.
    known: str | None = None
    usual: str = "."
    by_user: bool = False

    @classmethod
    def given(cls, decimal: str | None) -> Self:
        return cls(decimal, by_user=True)

    @property
    def decimal(self) -> str:
        return self.known or self.usual

    def parse(
        self, cells: np.ndarray, where: Callable[[int], str], flag: bool = False, advice: str = ""
    ) -> np.ndarray:
        """A missing cell gives NaN. `where` names a cell by its index."""
        codes, distinct = pd.factorize(cells)
        text = pd.Series(distinct, dtype="string").str.strip().str.lower().str.replace("−", "-")
        text = text.map(FLAG_WORDS if flag else WORDS).fillna(text).astype("string")
        other = OTHER_MARK[self.decimal]
        if self.known:
            separator = f"[{other}' \u00a0\u202f]"
            grouped = text.str.fullmatch(
                rf"[-+]?[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+(?:[{self.known}][0-9]*)?"
            )
            # A column may have come from a program with the other mark.
            if not self.by_user and not text.str.contains(self.known, regex=False).any():
                grouped &= ~text.str.fullmatch(AMBIGUOUS)
            text = text.mask(grouped, text.str.replace(separator, "", regex=True))
        numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(
            np.float64, na_value=np.nan
        )
        foreign = text.str.contains(other, regex=False).to_numpy(bool)
        if (bad := foreign | (np.isnan(numbers) & ~text.isin(MISSING_WORDS).to_numpy())).any():
            first = int(bad.argmax())
            if foreign[first] and re.fullmatch(r"[-+0-9.,'e\s]+", text[first]):
                advice = f" with the decimal mark {self.decimal!r}, which --decimal sets"
            row = int((codes == first).argmax())
            raise UserError(f"{where(row)} is {distinct[first]!r:.60}, which is no number{advice}")
        # The code of a missing cell is -1.
        return np.append(numbers, np.nan)[codes]
