"""The choices of how to train, which are no part of a run's id. Loads without torch."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

from offpath_bench.support.errors import UserError, unknown

Compile = Literal["auto", "on", "off"]
Precision = Literal["float32", "tf32", "bfloat16"]
LoggerName = Literal["tensorboard", "csv", "wandb", "mlflow", "trackio"]

CHECKPOINT_SECONDS = 60
# With fewer updates of all members than this, compiling takes longer than it saves. See docs/speed.md.
COMPILED_FROM = 50_000


@dataclass(frozen=True)
class Method:
    compile: Compile = "auto"
    precision: Precision = "float32"
    logger: LoggerName | None = None
    # Those that step the simulators in an evaluation.
    threads: int = 1


def require_method(compile: str, precision: str) -> None:
    for name, value, kind in (("compile", compile, Compile), ("precision", precision, Precision)):
        if value not in get_args(kind):
            raise UserError(f"{name} must be one of {', '.join(get_args(kind))}; got {value!r}")


def require_logger_name(name: Any) -> None:
    if name is not None and name not in get_args(LoggerName):
        raise UserError(unknown("logger", str(name), get_args(LoggerName)))


def require_checkpoint_seconds(seconds: Any) -> None:
    if not (isinstance(seconds, Real) and float(seconds) >= 0):
        raise UserError(f"checkpoint_seconds must be 0 or more, got {seconds!r}")
