"""The flags that say how to read a source."""

from typing import Annotated, Any

import typer

from offpath_bench.data.logs.reading import MAX_CHOICES, ROLES, Reading, checked_reading
from offpath_bench.support.errors import UserError

SourceName = Annotated[
    str, typer.Argument(metavar="SOURCE", help="A CSV, Parquet, .npz or HDF5 file, or a Minari folder or id.")
]
TaskName = Annotated[
    str, typer.Option(metavar="ID", show_default=False, help="The Gymnasium task that the data comes from.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAMES",
        help=f"A role's columns, as names or patterns with commas between. The roles: {', '.join(ROLES)}.",
    ),
]
Decimal = Annotated[
    str | None, typer.Option(metavar=".|,", help="The decimal mark. [default: by the numbers]")
]
TimeLimit = Annotated[
    int | None, typer.Option(min=1, help="The step that cuts an episode off, where the data does not say.")
]
DiscreteActions = Annotated[
    int | None,
    typer.Option(min=1, max=MAX_CHOICES, metavar="N", help="The actions are the choices 0 to N-1."),
]
Bound = Annotated[
    str | None,
    typer.Option(metavar="NUMBERS", help="One bound for all action columns, or one each with commas."),
]
ClipActions = Annotated[bool, typer.Option("--clip-actions", help="Clip actions that lie past their bounds.")]


def reading_from(flags: dict[str, Any]) -> Reading:
    """From a command's parameters, which have these names."""
    given = {name: flags[name] for name in ("decimal", "time_limit", "discrete_actions", "clip_actions")}
    columns: dict[str, list[str]] = {}
    for role, names in pairs("--column", flags["column"]):
        columns.setdefault(role, []).extend(name.strip() for name in names.split(",") if name.strip())
    for name in ("action_low", "action_high"):
        try:
            given[name] = flags[name] and [float(each) for each in flags[name].split(",")]
        except ValueError:
            raise UserError(
                f"--{name.replace('_', '-')} takes numbers with commas between, got {flags[name]!r}"
            ) from None
    return checked_reading({"columns": columns, **given})


def pairs(flag: str, texts: list[str] | None) -> list[tuple[str, str]]:
    for text in texts or ():
        if "=" not in text:
            raise UserError(f"{flag} takes a name, = and a value; got {text!r}")
    return [(text.partition("=")[0].strip(), text.partition("=")[2]) for text in texts or ()]
