"""One look for every figure."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

from matplotlib import rc_context, style
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.support.ownership import REPORT_DPI

USERS_COLORS, USERS_MARKERS = ("#000000", "#555555", "#888888"), "1234+x"
DATA_LINE: dict[str, Any] = {"color": "black", "linestyle": (0, (5, 3)), "linewidth": 1}
SETTINGS = {
    # A user's names are text, whatever dollar signs they hold.
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#EBEBEB",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "savefig.dpi": REPORT_DPI,
    "svg.fonttype": "none",
}
# A panel of the page fits a phone at its own size.
PAGE_PANEL_INCHES = 3.5


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes

    @classmethod
    def of(cls, figure: Figure, name: str, caption: str = "") -> "Picture":
        content = io.BytesIO()
        figure.savefig(content, format="png", metadata={"Software": None})
        return cls(name, caption, content.getvalue())


@dataclass(frozen=True)
class Panel:
    """One plot of the page, with its own legend."""

    name: str
    title: str
    svg: str
    # The entrant's name for each cell that has a line here, by the cell's matrix and id.
    cells: dict[tuple[str, str], str] = field(default_factory=dict)

    @classmethod
    def of(cls, figure: Figure, name: str, title: str) -> "Panel":
        """An artist whose gid is `cell:ID` gets that id as its `data-cell`."""
        content = io.StringIO()
        # Ids must not recur within the page.
        with rc_context({"svg.hashsalt": name}):
            figure.savefig(
                content, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
            )
        svg = content.getvalue()
        svg = svg[svg.index("<svg") :].replace('<g id="cell:', '<g data-cell="')
        return cls(name, title, re.sub(r'<g id="[^"]*"', "<g", svg))


@contextmanager
def report_style() -> Iterator[None]:
    """In place of the user's own, so that the same results give the same bytes."""
    with style.context(["default", SETTINGS]):
        yield


def look(algorithm: str) -> dict[str, Any]:
    """A user's algorithm gets a grey and a marker from its name."""
    color, marker = divmod(zlib.crc32(algorithm.encode()), len(USERS_MARKERS))
    own = ALGORITHMS[algorithm].look if algorithm in ALGORITHMS else None
    chosen = own or (USERS_COLORS[color % len(USERS_COLORS)], USERS_MARKERS[marker])
    return dict(zip(("color", "marker"), chosen, strict=True))


def wrapped(text: str, width: int) -> str:
    return fill(text, width, max_lines=3, placeholder=" …")


def add_legend(figure: Figure, lines: dict[str, dict[str, Any]]) -> None:
    """Below the panels, from each label's line style. The figure grows to hold it."""
    width, height = figure.get_size_inches()
    labels = [wrapped(label, min(int(11 * width), 60)) for label in lines]
    columns = max(int((width + 0.25) / (0.7 + 0.075 * min(max(map(len, labels), default=1), 60))), 1)
    figure.set_size_inches(width, height + 0.22 * -(-sum(each.count("\n") + 1 for each in labels) // columns))
    handles = [Line2D([], [], **each) for each in lines.values()]
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=2.6)
    # On the page, an entry fades with its line, and a click on it picks the line out.
    for handle, drawn, label in zip(handles, legend.get_lines(), legend.get_texts(), strict=True):
        for artist in (drawn, label):
            artist.set(gid=handle.get_gid())
