"""All that a release promises to programs, a line each. `python -m tests.release.surface` prints it."""

import dataclasses
import inspect
from importlib import import_module

import typer

from offpath_bench.algorithms.options import UserOptions
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.cli import app
from offpath_bench.data.logs.buffer import LoadedLogs
from offpath_bench.matrix.file import FQE, Data, Grid, Matrix, bundled_matrices
from offpath_bench.matrix.results.leaderboard import LEADERBOARD_COLUMNS
from offpath_bench.matrix.results.tables import CURVE_COLUMNS, PLAN_COLUMNS, RUN_COLUMNS
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.report.aggregates import AGGREGATE_COLUMNS, PAIR_COLUMNS
from offpath_bench.runs.trained import TrainedRun
from offpath_bench.selection.selection import Selection
from offpath_bench.tasks.catalog import PCL_PAPER_TASKS

MODULES = "offpath offpath.configs offpath.data offpath.envs offpath.functional offpath.tabular offpath_bench"
METHODS = "from_specs policy make_value_estimator set_keys parameter_groups step solve sample extend"
TABLES = {
    "runs": RUN_COLUMNS,
    "leaderboard": LEADERBOARD_COLUMNS,
    "curves": CURVE_COLUMNS,
    "plan": PLAN_COLUMNS,
    "aggregates": AGGREGATE_COLUMNS,
    "pairs": PAIR_COLUMNS,
}


def surface():
    for module in map(import_module, MODULES.split()):
        for name in module.__all__:
            yield from _python(f"{module.__name__}.{name}", getattr(module, name))
    yield f"load_logs gives {' '.join(each.name for each in dataclasses.fields(LoadedLogs) if each.repr)}"
    yield f"load_run gives predict{_signature(TrainedRun.predict)}"
    yield f"train and load_run give {' '.join(name for name in vars(TrainedRun) if name[0] != '_')}"
    yield f"select gives {' '.join(each.name for each in dataclasses.fields(Selection))}"
    yield from _commands("offpath", typer.main.get_command(app))
    models = {"matrix": Matrix, "grid": Grid, "grid.data": Data, "grid.fqe": FQE, "options.USER": UserOptions}
    for name, model in (
        models | {f"options.{name}": each.options for name, each in ALGORITHMS.items()}
    ).items():
        keys = (key + _default(field.default) for key, field in model.model_fields.items())
        yield f"[{name}] {' '.join(keys)}"
    for kind, names in {"tasks": PCL_PAPER_TASKS, "regimes": REGIMES, "matrices": bundled_matrices()}.items():
        yield f"{kind}: {' '.join(names)}"
    for name, columns in TABLES.items():
        yield f"{name}.csv: {' '.join(columns)}"


def _python(name, thing):
    if members := getattr(thing, "__members__", None):
        yield f"{name}: {' '.join(members)}"
        return
    yield name + _signature(thing.__init__ if inspect.isclass(thing) else thing)
    for method in (getattr(thing, each, None) for each in METHODS.split()):
        if getattr(method, "__module__", "").startswith("offpath"):
            yield f"{name}.{method.__name__}{_signature(method)}"
    if keys := getattr(thing, "_AcceptedKeys", None):
        names = (each.name + _default(each.default) for each in dataclasses.fields(keys))
        yield f"{name} keys: {' '.join(names)}"


def _signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def _commands(name, command):
    if children := getattr(command, "commands", None):
        for child, each in children.items():
            yield from _commands(f"{name} {child}", each)
    else:
        yield " ".join([name, *(each.opts[0] + _default(each.default) for each in command.params)])


def _default(value):
    return f"={value!r}" if isinstance(value, str | int | float | list) else ""


if __name__ == "__main__":
    print("\n".join(surface()))
