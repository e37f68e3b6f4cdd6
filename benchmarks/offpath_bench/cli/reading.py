"""The flags that say how to read a source."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from offpath_bench.data.logs.reading import (
    MAX_CHOICES,
    ROLES,
    Ends,
    Layout,
    Missing,
    Reading,
    checked_reading,
)
from offpath_bench.support.errors import UserError

_SOURCE = typer.Argument(
    metavar="SOURCE", help="CSV, Parquet, JSON, .npz or HDF5 files, their folder, or a Minari dataset."
)
SourceNames = Annotated[list[str], _SOURCE]
OptionalSourceNames = Annotated[list[str] | None, _SOURCE]
TaskName = Annotated[
    str, typer.Option(metavar="ID", show_default=False, help="The Gymnasium task that the data comes from.")
]


Bound = Annotated[
    str | None,
    typer.Option(help="One bound for all action columns, or one each with commas.", metavar="NUMBERS"),
]


def _reading(
    column: Annotated[
        list[str] | None,
        typer.Option(
            help=f"A role's columns: names or patterns, with commas between. The roles: {', '.join(ROLES)}.",
            metavar="ROLE=NAMES",
        ),
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(help="The decimal mark. [default: by the numbers]", metavar=".|,")
    ] = None,
    time_limit: Annotated[
        int | None,
        typer.Option(help="The step that cuts an episode off, where the data does not say.", min=1),
    ] = None,
    discrete_actions: Annotated[
        int | None, typer.Option(help="The actions are N choices.", min=1, max=MAX_CHOICES, metavar="N")
    ] = None,
    action_low: Bound = None,
    action_high: Bound = None,
    clip_actions: Annotated[
        bool, typer.Option("--clip-actions", help="Clip actions that lie past their bounds.")
    ] = False,
    ends: Annotated[
        Ends | None,
        typer.Option(help="What an end without a flag is. [default: a cut, unless most reward is lost]"),
    ] = None,
    layout: Annotated[
        Layout | None, typer.Option(help="Which rows are steps. [default: by the data]")
    ] = None,
    categorical: Annotated[
        list[str] | None,
        typer.Option(help="Observation or action columns whose numbers are labels.", metavar="NAMES"),
    ] = None,
    reward_scale: Annotated[
        float, typer.Option(help="Multiplies each reward; -1 for a cost.", metavar="X")
    ] = 1.0,
    missing: Annotated[
        Missing, typer.Option(help="indicate fills a missing observation in, and marks it.")
    ] = "error",
    max_gap: Annotated[
        float | None,
        typer.Option(help="A longer pause in the time, in seconds for dates, cuts. [default: by the data]"),
    ] = None,
    time_axis: Annotated[
        int | None, typer.Option(help="0 for arrays of steps by envs, 1 for episodes by steps.", min=0, max=1)
    ] = None,
) -> Reading:
    given = dict(locals())
    given["categorical"] = _names(",".join(categorical or ()))
    given["columns"] = {}
    for role, names in pairs("--column", given.pop("column")):
        given["columns"].setdefault(role, []).extend(_names(names))
    for name in ("action_low", "action_high"):
        try:
            given[name] = given[name] and [float(each) for each in given[name].split(",")]
        except ValueError:
            raise UserError(
                f"--{name.replace('_', '-')} takes numbers with commas between, got {given[name]!r}"
            ) from None
    return checked_reading(given)


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags in place of the command's parameter `reading`, since typer reads signatures."""
    flags = inspect.signature(_reading).parameters

    @wraps(command)
    def with_flags(context: typer.Context, **given: Any) -> None:
        values = _reading(**{name: given.pop(name) for name in flags}).model_dump()
        # Only the flags that were typed count as set, and override those of an earlier run.
        typed = [
            name for name in flags if getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"
        ]
        fields = ["columns" if name == "column" else name for name in typed]
        command(**given, reading=Reading(**{name: values[name] for name in fields}))

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for each in (flags.values() if own.name == "reading" else [own])
    ]
    parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context))
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def pairs(flag: str, texts: list[str] | None) -> list[tuple[str, str]]:
    for text in texts or ():
        if "=" not in text:
            raise UserError(f"{flag} takes a name, = and a value; got {text!r}")
    return [(text.partition("=")[0].strip(), text.partition("=")[2]) for text in texts or ()]
