"""Reading a matrix file, and refusing a bad one with the place and the cause."""

import tomllib
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from offpath_bench.algorithms.ddpg.spec import DDPGOptions
from offpath_bench.algorithms.registry import find_algorithm
from offpath_bench.data.logs.reading import Reading
from offpath_bench.evaluation.settings import FQE, Measurement
from offpath_bench.matrix.sweeps import choices
from offpath_bench.regimes.catalog import LOGS, REGIMES
from offpath_bench.support.errors import UserError, unknown
from offpath_bench.support.problems import Location, describe, place
from offpath_bench.support.settings import Settings
from offpath_bench.tasks.catalog import NO_TASK, find_task

BUNDLED = Path(__file__).parents[1] / "matrices"
MAX_BYTES = 1_000_000
MAX_PROBLEMS_SHOWN = 10
MEASUREMENT = tuple(vars(Measurement()))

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


def _usable_task(name: str) -> str:
    return name if name == NO_TASK else find_task(name).name


def _beside_the_matrix(source: str, info: ValidationInfo) -> str:
    """A file, a folder or a pattern. Anything else is left as it is, since it may be a Minari id."""
    beside = Path(info.context or "", source)
    is_pattern = set(source) & set("*?[") and not Path(source).expanduser().exists() and source[0] != "~"
    return str(beside) if beside.exists() or is_pattern else source


def _one_or_more(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Source = Annotated[str, Field(min_length=1), AfterValidator(_beside_the_matrix)]
Axis = Annotated[list[T], Field(min_length=1, max_length=1000), AfterValidator(_distinct)]
Seeds = Axis[Annotated[int, Field(ge=0, lt=2**63)]]


class Data(Reading):
    source: Annotated[list[Source], Field(min_length=1), BeforeValidator(_one_or_more)]


class Grid(Settings):
    """One cross product."""

    algorithms: Axis[Annotated[str, AfterValidator(_usable_algorithm)]]
    tasks: Axis[Annotated[str, AfterValidator(_usable_task)]]
    regimes: Axis[Annotated[str, AfterValidator(partial(_known, "regime", REGIMES))]]
    updates: Annotated[int, Field(ge=1, le=1_000_000_000)]
    dataset_steps: Annotated[int, Field(ge=1, le=10_000_000)] = 100_000
    dataset_seed: Annotated[int, Field(ge=0)] = 0
    evaluations: Annotated[int, Field(ge=1, le=10_000)] = Measurement.evaluations
    evaluation_episodes: Annotated[int, Field(ge=1, le=10_000)] = Measurement.evaluation_episodes
    value_pairs: Annotated[int, Field(ge=0, le=10_000)] = Measurement.value_pairs
    value_steps: Annotated[int, Field(ge=1, le=100_000)] = Measurement.value_steps
    # In place of the matrix's.
    seeds: Seeds | None = None
    # The most runs in a population. By default it depends on the device.
    seeds_together: Annotated[int, Field(ge=1, le=100)] | None = None
    options: dict[str, dict[str, Any]] = Field(default_factory=dict)
    # The options of the DDPG agent behind `final_buffer` and `concurrent`.
    behaviour: dict[str, Any] = Field(default_factory=dict)
    data: Data | None = None
    # By default it is on where there is no simulator.
    fqe: FQE | None = None

    @model_validator(mode="before")
    @classmethod
    def _axes_of_logs(cls, given: Any) -> Any:
        has_data = isinstance(given, dict) and "data" in given
        return {"tasks": [NO_TASK], "regimes": [LOGS], **given} if has_data else given

    @model_validator(mode="after")
    def _logs_have_data(self) -> Self:
        if self.data is None and (LOGS in self.regimes or NO_TASK in self.tasks):
            raise ValueError(f"the regime {LOGS!r} and the task {NO_TASK!r} need a [grid.data] with a source")
        if self.data and self.regimes != [LOGS]:
            raise ValueError(f"with [grid.data], the only regime is {LOGS!r}; leave `regimes` out")
        if self.data and (unused := sorted({"dataset_steps", "dataset_seed"} & self.model_fields_set)):
            raise ValueError(f"with [grid.data], all of the source is used; leave `{unused[0]}` out")
        return self


class Matrix(Settings):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    seeds: Seeds
    grid: Annotated[list[Grid], Field(min_length=1)]


def bundled_matrices() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.toml"))}


def load_matrix(name_or_path: str) -> Matrix:
    path = bundled_matrices().get(name_or_path, Path(name_or_path))
    return checked_matrix(
        {"name": path.stem, **_read_toml(path)}, f"{path} is not a valid matrix", path.parent
    )


def checked_matrix(content: dict[str, Any], refusal: str, folder: Path | None = None) -> Matrix:
    try:
        matrix = Matrix.model_validate(content, context=folder)
        problems = [
            problem for number, grid in enumerate(matrix.grid) for problem in _option_problems(grid, number)
        ]
    except ValidationError as error:
        problems = [_describe(each, _model_at(each["loc"])) for each in error.errors()]
    if problems:
        more = len(problems) - MAX_PROBLEMS_SHOWN
        shown = problems[:MAX_PROBLEMS_SHOWN] + ([f"and {more} more"] if more > 0 else [])
        raise UserError("\n  ".join([f"{refusal}:", *shown]))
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
        location = ("grid", number, "options", name)
        if name not in grid.algorithms:
            problems.append(f"{place(location)}: in this grid, {unknown('algorithm', name, grid.algorithms)}")
            continue
        for key, value in given.items():
            # A user's algorithm takes any other name.
            if key in MEASUREMENT:
                problems.append(f"{place((*location, key))}: {key!r} belongs directly under a [[grid]] line")
            for each in choices(key, value):
                problems += _problems(find_algorithm(name).options, {key: each}, location)
    return list(dict.fromkeys(problems))


def _problems(model: type[BaseModel], given: dict[str, Any], location: Location) -> list[str]:
    try:
        model.model_validate(given)
    except ValidationError as error:
        return [_describe(each, model, location) for each in error.errors()]
    return []


def _describe(error: ErrorDetails, model: type[BaseModel], within: Location = ()) -> str:
    """With advice on the usual slips in TOML's nesting."""
    kind, location = error["type"], (*within, *error["loc"])
    if kind == "extra_forbidden" and model is Grid and location[-1] in Matrix.model_fields:
        cause = f"{location[-1]!r} belongs at the top of the file, before the first [[grid]]"
    elif kind == "extra_forbidden" and model is not Grid and location[-1] in Grid.model_fields:
        cause = f"{location[-1]!r} belongs directly under a [[grid]] line"
    elif location == ("grid",) and kind == "list_type" and isinstance(error["input"], dict):
        cause = "write [[grid]], with double brackets"
    elif kind == "dict_type" and location[-2:-1] == ("options",):
        cause = "options belong to one algorithm, as under [grid.options.bcq]"
    else:
        return describe(error, model, within)
    return f"{place(location)}: {cause}"


def _model_at(location: Location) -> type[BaseModel]:
    if len(location) <= 2:
        return Matrix
    tables: dict[str | int, type[BaseModel]] = {"data": Data, "fqe": FQE}
    return tables.get(location[2], Grid) if len(location) > 3 else Grid
