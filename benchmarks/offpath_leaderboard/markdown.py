"""The parts of a page that are written from results."""

import re
from collections.abc import Callable, Iterable


def filled(text: str, section: Callable[[str], str]) -> str:
    """`text` with each `<!-- begin NAME -->` followed by that section, up to the next `<!-- end -->`."""
    return re.sub(
        r"(<!-- begin (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{section(found[2])}\n\n{found[3]}",
        text,
        flags=re.DOTALL,
    )


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]
    return re.sub(r"(?<=[ (*])-(?=\d)", "−", "\n".join(lines))
