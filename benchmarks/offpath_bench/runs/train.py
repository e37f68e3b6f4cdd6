"""A population of runs, from their settings to their folders."""

import shutil
from collections.abc import Container, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from offpath_bench.evaluation.curve import Point
from offpath_bench.runs.folder import RunFolder, checkpoints_path, list_members
from offpath_bench.runs.in_memory import logged_settings, trained_members
from offpath_bench.runs.learned import Learned
from offpath_bench.runs.run import Run
from offpath_bench.support.files import digest
from offpath_bench.support.workers import OnProgress
from offpath_bench.training.checkpoints import Checkpoints
from offpath_bench.training.loop import Callback
from offpath_bench.training.method import Method
from offpath_bench.training.reporting import Logging


def train(
    runs: list[Run],
    out: Path,
    device: torch.device,
    report: OnProgress,
    interval: float,
    method: Method = Method(),  # noqa: B008
    unrecorded: Container[str] = (),
    *,
    logger: Any = None,
    callbacks: Sequence[Callback] = (),
) -> None:
    """Train, score and save. Members that have finished, or whose ids are `unrecorded`, only train along.

    `logger` takes the place of the method's, and may be one that the caller made.
    """
    path, logger = checkpoints_path(runs, out, device.type), logger or method.logger
    path.parent.mkdir(parents=True, exist_ok=True)

    def on_curve(index: int, points: list[Point]) -> None:
        if index in folders:
            folders[index].write_curve(points)

    # A worker of a killed command may still be saving its last checkpoint.
    with FileLock(path.with_name(f".{digest(path.name)}.lock")):
        folders = {
            index: folder
            for index, run in enumerate(runs)
            if run.id not in unrecorded and not (folder := RunFolder.of(run, out)).is_finished()
        }
        if not folders:
            return
        for index, folder in folders.items():
            folder.start(runs[index])
        loggers = [
            Logging(index, logger, logged_settings(runs[index]), folder.logs_path, runs[index].name)
            for index, folder in folders.items()
            if logger
        ]
        list_members(runs, path)
        first = RunFolder.of(runs[0], out).first
        for index, contents in trained_members(
            runs,
            device,
            report,
            method,
            start=Learned.read(first) if runs[0].cell.start else None,
            callbacks=callbacks,
            loggers=loggers,
            checkpoints=partial(Checkpoints, path, interval),
            on_curve=on_curve,
            wanted=folders,
        ):
            contents.finish_in(folders[index])
        Checkpoints(path, interval).clear()
        if runs[0].cell.start:
            shutil.rmtree(first.path)
