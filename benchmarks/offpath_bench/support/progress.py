"""Progress and the time left: bars on a terminal or in a notebook, plain lines elsewhere."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

import rich.progress
from rich.console import Console

from offpath_bench.support.workers import Job, OnProgress

PLAIN_INTERVAL = 30.0
NOTEBOOK_INTERVAL = 0.25


class NotebookBars(rich.progress.Progress):
    """One output of the cell, replaced in place. Rich's own live display needs ipywidgets."""

    output: Any = None
    drawn = -math.inf

    def start(self) -> None:
        from IPython.display import display  # type: ignore[import-not-found, unused-ignore]

        self.output = display(self.make_tasks_table(self.tasks), display_id=True)

    def refresh(self) -> None:
        if self.output and time.monotonic() - self.drawn > NOTEBOOK_INTERVAL:
            self.drawn = time.monotonic()
            self.output.update(self.make_tasks_table(self.tasks))

    def stop(self) -> None:
        self.output.update({"text/plain": "", "text/html": ""}, raw=True)


class Progress:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.is_live = self.console.is_jupyter or self.console.is_interactive
        self.bars = (NotebookBars if self.console.is_jupyter else rich.progress.Progress)(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            console=self.console,
            transient=True,
            # What the caller prints to a file or a pipe must still go there.
            redirect_stdout=Console().is_terminal,
        )
        self.overall = self.bars.add_task("starting", total=1)
        self.running: dict[Job, tuple[rich.progress.TaskID, float]] = {}
        self.jobs, self.finished = len(jobs), 0
        self.total_cost, self.finished_cost = sum(job.cost for job in jobs), 0.0
        self.started = self.last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self.is_live:
            self.bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.is_live:
            self.bars.stop()

    def advance(self, job: Job, share: float) -> None:
        bar = self.running[job][0] if job in self.running else self.bars.add_task(job.label, total=1)
        self.running[job] = bar, share
        self.bars.update(bar, completed=share)
        summary = self._refresh()
        if not self.is_live and time.monotonic() - self.last_line > PLAIN_INTERVAL:
            self._line(summary)

    def finish(self, job: Job, outcome: str) -> None:
        if job in self.running:
            self.bars.remove_task(self.running.pop(job)[0])
        self.finished += 1
        self.finished_cost += job.cost
        self._line(f"{job.label}: {outcome} ({self._refresh()})")

    def _refresh(self) -> str:
        cost = self.finished_cost + sum(job.cost * share for job, (_, share) in self.running.items())
        share, summary = min(cost / self.total_cost, 1), f"{self.finished} of {self.jobs} done"
        if share > 0 and self.finished < self.jobs:
            left = (time.monotonic() - self.started) * (1 - share) / share
            summary += f", about {timedelta(seconds=round(min(left, 1e9)))} left"
        self.bars.update(self.overall, completed=share, description=summary, refresh=self.console.is_jupyter)
        return summary

    def _line(self, text: str) -> None:
        self.last_line = time.monotonic()
        self.console.print(text)


@contextmanager
def progress_of(label: str) -> Iterator[OnProgress]:
    """For work in this process."""
    job = Job(label, lambda report, slot: None, cost=1)
    with Progress([job]) as progress:
        yield lambda share: progress.advance(job, share)
