"""Reading a matrix file, and refusing a bad one with the place and the cause."""

import tomllib
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from offpath_bench.algorithms.options import DDPGOptions, Settings
from offpath_bench.algorithms.registry import find_algorithm
from offpath_bench.errors import UserError, unknown
from offpath_bench.regimes import REGIMES
from offpath_bench.sweeps import choices
from offpath_bench.tasks import find_task

BUNDLED = Path(__file__).parent / "matrices"
MAX_BYTES = 1_000_000
MAX_PROBLEMS_SHOWN = 10
MEASUREMENT = ("evaluations", "evaluation_episodes", "value_pairs", "value_steps")

T = TypeVar("T")


def _distinct(values: list[T]) -> list[T]:
    seen: set[T] = set()
    for value in values:
        if value in seen:
            raise ValueError(f"{value!r} is listed twice")
        seen.add(value)
    return values


def _known(kind: str, names: Iterable[str], name: str) -> str:
    if name not in names:
        raise ValueError(unknown(kind, name, names))
    return name


def _usable_algorithm(name: str) -> str:
    find_algorithm(name)
    return name


Axis = Annotated[list[T], Field(min_length=1, max_length=1000), AfterValidator(_distinct)]
Seeds = Axis[Annotated[int, Field(ge=0, lt=2**63)]]


class Grid(Settings):
    """One cross product."""

    algorithms: Axis[Annotated[str, AfterValidator(_usable_algorithm)]]
    tasks: Axis[Annotated[str, AfterValidator(lambda name: find_task(name).name)]]
    regimes: Axis[Annotated[str, AfterValidator(partial(_known, "regime", REGIMES))]]
    updates: Annotated[int, Field(ge=1, le=1_000_000_000)]
    dataset_steps: Annotated[int, Field(ge=1, le=10_000_000)] = 100_000
    dataset_seed: Annotated[int, Field(ge=0)] = 0
    evaluations: Annotated[int, Field(ge=1, le=10_000)] = 5
    evaluation_episodes: Annotated[int, Field(ge=1, le=10_000)] = 10
    value_pairs: Annotated[int, Field(ge=0, le=10_000)] = 20
    value_steps: Annotated[int, Field(ge=1, le=100_000)] = 500
    # In place of the matrix's.
    seeds: Seeds | None = None
    # The most seeds of an offline cell that train as one batch. By default it depends on the device.
    seeds_together: Annotated[int, Field(ge=1, le=100)] | None = None
    options: dict[str, dict[str, Any]] = Field(default_factory=dict)
    # The options of the DDPG agent behind `final_buffer` and `concurrent`.
    behaviour: dict[str, Any] = Field(default_factory=dict)


class Matrix(Settings):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    seeds: Seeds
    grid: Annotated[list[Grid], Field(min_length=1)]


def bundled_matrices() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.toml"))}


def load_matrix(name_or_path: str) -> Matrix:
    path = bundled_matrices().get(name_or_path, Path(name_or_path))
    content = {"name": path.stem, **_read_toml(path)}
    try:
        matrix = Matrix.model_validate(content)
        problems = [
            problem for number, grid in enumerate(matrix.grid) for problem in _option_problems(grid, number)
        ]
    except ValidationError as error:
        problems = [_describe(each, Grid if len(each["loc"]) > 2 else Matrix) for each in error.errors()]
    if problems:
        more = len(problems) - MAX_PROBLEMS_SHOWN
        shown = problems[:MAX_PROBLEMS_SHOWN] + ([f"and {more} more"] if more > 0 else [])
        raise UserError("\n  ".join([f"{path} is not a valid matrix:", *shown]))
    return matrix


def _read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(
            f"no file {str(path)!r}, and {unknown('bundled matrix', str(path), bundled_matrices())}"
        )
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than a matrix may be ({MAX_BYTES:,} bytes)")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text, which TOML requires: {error}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error


def _option_problems(grid: Grid, number: int) -> list[str]:
    problems = _problems(DDPGOptions, grid.behaviour, ("grid", number, "behaviour"))
    for name, given in grid.options.items():
        place = ("grid", number, "options", name)
        if name not in grid.algorithms:
            problems.append(f"{_place(place)}: in this grid, {unknown('algorithm', name, grid.algorithms)}")
            continue
        for key, value in given.items():
            # A user's algorithm takes any other name.
            if key in MEASUREMENT:
                problems.append(f"{_place((*place, key))}: {key!r} belongs directly under a [[grid]] line")
            for each in choices(key, value):
                problems += _problems(find_algorithm(name).options, {key: each}, place)
    return list(dict.fromkeys(problems))


def _problems(model: type[BaseModel], given: dict[str, Any], place: tuple[str | int, ...]) -> list[str]:
    try:
        model.model_validate(given)
    except ValidationError as error:
        return [_describe(each, model, place) for each in error.errors()]
    return []


def _describe(error: ErrorDetails, model: type[BaseModel], within: tuple[str | int, ...] = ()) -> str:
    kind, place = error["type"], (*within, *error["loc"])
    if kind == "extra_forbidden":
        cause = unknown("key", str(place[-1]), model.model_fields)
        if model is Grid and place[-1] in Matrix.model_fields:
            cause = f"{place[-1]!r} belongs at the top of the file, before the first [[grid]]"
        elif model is not Grid and place[-1] in Grid.model_fields:
            cause = f"{place[-1]!r} belongs directly under a [[grid]] line"
    elif kind == "missing":
        cause = "is missing"
    elif kind == "too_short":
        cause = "is empty; list at least one"
    elif kind == "value_error":
        cause = str(error["ctx"]["error"])
    elif place == ("grid",) and isinstance(error["input"], dict):
        cause = "write [[grid]], with double brackets"
    elif kind == "dict_type" and place[-2:-1] == ("options",):
        cause = "options belong to one algorithm, as under [grid.options.bcq]"
    else:
        cause = f"{error['msg'].replace('Input should', 'should')}, got {error['input']!r:.80}"
    return f"{_place(place)}: {cause}"


def _place(location: tuple[str | int, ...]) -> str:
    """Such as "grid 2, options.bcq.hidden, item 1". People count from 1."""
    text = ""
    for part in location:
        if isinstance(part, int):
            text += f" {part + 1}, " if text == "grid" else f", item {part + 1}"
        else:
            text += part if not text or text.endswith(" ") else f".{part}"
    return text.rstrip(", ")
