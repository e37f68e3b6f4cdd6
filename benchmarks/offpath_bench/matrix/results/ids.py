"""Getting back the ids that a spreadsheet took for numbers, such as 123456789012 or 12345678e012.

One id in 170 looks like one. A run's id hashes its cell's id and its seed, so each checks the others.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, filterfalse, islice

from offpath_bench.support.files import digest

ID_LENGTH = 12
ID = re.compile(f"[0-9a-f]{{{ID_LENGTH}}}")
# Enough for an id of which six digits are left. They take a few seconds.
MAX_GUESSES = 1_500_000

# A run's id, its cell's and its seed, as they are written.
Ids = tuple[str, str, str]
# From a row's index and a column's name to the error.
Refusal = Callable[[int, str], Exception]


def restored_ids(rows: list[Ids], witnesses: Iterable[Ids], refusal: Refusal) -> list[Ids]:
    """`witnesses` are the rows of any table that may have the same runs."""
    if not (damaged := [row for row, ids in enumerate(rows) if not _is_intact(ids)]):
        return rows
    known = list(filter(_is_intact, witnesses))
    by_run = {run: (cell, seed) for run, cell, seed in known}
    by_cell = {(cell, seed): run for run, cell, seed in known}
    rows, cells = rows.copy(), {cell for cell, _ in by_cell if _is_number(cell)}
    # Those with a whole run id come first, since they can prove their cell's.
    for row in sorted(damaged, key=lambda row: not is_id(rows[row][0])):
        run, cell, seed = rows[row]
        their_cell, their_seed = by_run.get(run, ("", ""))
        if not _is_whole_seed(seed):
            if digest([cell, int(Decimal(seed))]) == run:
                seed = str(int(Decimal(seed)))
            elif _fits(seed, their_seed):
                seed = their_seed
            else:
                raise refusal(row, "seed")
        if not is_id(cell):
            cell = their_cell if _fits(cell, their_cell) else _proven_cell(cell, int(seed), run, cells)
            if not cell:
                raise refusal(row, "cell_id")
            cells.add(cell)
        if not is_id(text := run):
            run = by_cell.get((cell, seed)) or digest([cell, int(seed)])
            if not _fits(text, run):
                raise refusal(row, "run_id")
        rows[row] = run, cell, seed
    return rows


def restored_run_ids(ids: list[str], known: Iterable[str], refusal: Refusal) -> list[str]:
    """For a table that has no other ids."""
    numbers, found = set(filter(_is_number, known)), {}
    for text in filterfalse(is_id, dict.fromkeys(ids)):
        if len(fitting := [each for each in numbers if _fits(text, each)]) != 1:
            raise refusal(ids.index(text), "run_id")
        found[text] = fitting[0]
    return [found.get(each, each) for each in ids]


def is_id(text: str) -> bool:
    return ID.fullmatch(text) is not None


def _is_intact(ids: Ids) -> bool:
    run, cell, seed = ids
    return is_id(run) and is_id(cell) and _is_whole_seed(seed)


def _is_whole_seed(text: str) -> bool:
    """A spreadsheet keeps 15 digits, and fills up with zeros."""
    return text.isdigit() and (len(text) <= 15 or not text.endswith("0")) and int(text) < 2**63


def _is_number(original: str) -> bool:
    return bool(re.fullmatch("[0-9]+(e[0-9]+)?", original))


def _proven_cell(text: str, seed: int, run: str, known: Iterable[str]) -> str:
    """Empty if there is none. A guess counts only against a whole run id."""
    guesses = islice(_originals(text), MAX_GUESSES if is_id(run) else 0)
    for cell in chain((each for each in known if _fits(text, each)), guesses):
        if (found := digest([cell, seed])) == run or (not is_id(run) and _fits(run, found)):
            return cell
    return ""


def _fits(text: str, original: str) -> bool:
    if not _is_number(original) or (bounds := _bounds(text)) is None:
        return False
    return float(bounds[0]) <= float(original) <= float(bounds[1])


def _bounds(text: str) -> tuple[Decimal, Decimal] | None:
    """Of the numbers that are shown as `text`, to at most 15 digits."""
    if not re.fullmatch(r"inf|[0-9]+(\.[0-9]*)?(e\+?[0-9]{1,3})?", text):
        return None
    if (number := Decimal(text)).is_infinite():
        return number, number
    half = Decimal(10) ** max(int(number.as_tuple().exponent), number.adjusted() - 14) / 2
    return number - half, number + half


def _originals(text: str) -> Iterator[str]:
    """The ids that are shown as `text`."""
    if (bounds := _bounds(text)) is None or bounds[0].is_infinite():
        return
    endings = {"": 0} | {f"e{power:0{width}}": power for width in (1, 2, 3) for power in range(309)}
    forms = []
    for ending, power in endings.items():
        low, high = (each.scaleb(-power) for each in bounds)
        width = ID_LENGTH - len(ending)
        digits = range(max(math.ceil(low), 0), min(math.floor(high) + 1, 10**width))
        forms.append((digits, width, ending))
    # All digits is the likeliest form. Of the others, those that are soonest tried come first.
    for digits, width, ending in [forms[0], *sorted(forms[1:], key=lambda form: len(form[0]))]:
        yield from (f"{each:0{width}}{ending}" for each in digits)
