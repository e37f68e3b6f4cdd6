"""The callbacks that tell others how a training is going."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from offpath_bench.support.errors import Notice, first_line
from offpath_bench.support.workers import OnProgress
from offpath_bench.training.loop import Callback, Training

# The loss's outputs are logged this often in a run, since reading them waits for the device.
LOGGED_POINTS = 200


class Progress(Callback):
    def __init__(self, report: OnProgress) -> None:
        self.report = report

    def on_iteration(self, training: Training) -> None:
        self.report(training.done / training.updates)


class Logging(Callback):
    """Sends one member's figures to one of TorchRL's loggers, until that fails.

    A logger that is given by its name is made in `folder`, and closed at the end. Any other stays open.
    """

    def __init__(
        self, member: int, logger: Any, settings: dict[str, Any], folder: Path | None = None, name: str = ""
    ) -> None:
        self.member, self.logger, self.is_own = member, logger, isinstance(logger, str)
        self.kind = logger if self.is_own else type(logger).__name__
        with self._guarded():
            if self.is_own:
                from torchrl.record.loggers import get_logger

                assert folder is not None
                folder.mkdir(parents=True, exist_ok=True)
                # A population has a logger for each member at once.
                self.logger = get_logger(logger, str(folder), name, wandb_kwargs={"reinit": "create_new"})
            self.logger.log_hparams(
                {key: each if isinstance(each, int | float) else str(each) for key, each in settings.items()}
            )

    def on_update(self, training: Training) -> None:
        if training.done % -(-training.updates // LOGGED_POINTS) == 0:
            terms = training.terms(self.member).items()
            self.log("train", {name: term.double().mean().item() for name, term in terms}, training.done)

    def on_end(self, training: Training) -> None:
        if self.logger is not None and self.is_own:
            with self._guarded():
                self.logger.close()

    def log(self, group: str, figures: dict[str, Any], updates: int) -> None:
        if self.logger is not None:
            with self._guarded():
                for name, value in figures.items():
                    if value is not None:
                        self.logger.log_scalar(f"{group}/{name}", value, step=updates)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.logger = None
            message = f"the {self.kind} logger failed, and training goes on without it: {first_line(error)}"
            warnings.warn(message, Notice, stacklevel=1)
