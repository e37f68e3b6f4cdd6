"""The choices of how to train, which are no part of a run's id. Loads without torch."""

from dataclasses import dataclass
from typing import Literal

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
