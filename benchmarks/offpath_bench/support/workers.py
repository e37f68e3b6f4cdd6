"""Jobs in worker processes, where a crash takes down its own job and no other."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection, wait
from typing import Any

from offpath_bench.support.errors import Notice

OnProgress = Callable[[float], None]
REPORT_INTERVAL = 0.25
# How long workers have to save a checkpoint.
GRACE_SECONDS = 20.0
# For each worker, unless the user has set them.
ENVIRONMENT = {
    # Otherwise glibc gives an update's memory back to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    # TorchRL announces every replay buffer, which would break up the progress display.
    "RL_LOGGING_LEVEL": "WARNING",
}
_SPAWN_LOCK = threading.Lock()


class Stopped(BaseException):
    """Is raised by a worker's `report` once the command has gone, or has asked it to stop."""


@dataclass(frozen=True, eq=False)
class Job:
    label: str
    # Is pickled, and called in a worker with a function that takes the share of the work done, and a slot:
    # a number below that of the workers, which no other worker has. It cannot come from `__main__`.
    work: Callable[[OnProgress, int], None]
    cost: float
    after: Sequence["Job"] = ()


@dataclass(frozen=True)
class Failure:
    reason: str
    details: str


@dataclass(frozen=True)
class Ended:
    failure: Failure | None = None


Event = float | str | Ended


def run_jobs(jobs: Sequence[Job], workers: int) -> Generator[tuple[Job, Event], None, None]:
    """Run the jobs in order, as far as `after` allows, and yield their progress, notices and ends."""
    pending, ended = list(jobs), dict[Job, Ended]()
    idle, busy = list[_Worker](), dict["_Worker", Job]()
    try:
        while pending or busy:
            while len(busy) < workers and (job := _next_ready(pending, ended)):
                if failed := [(each, failure) for each in job.after if (failure := ended[each].failure)]:
                    cause, failure = failed[0]
                    ended[job] = Ended(Failure(f"{cause.label} failed: {failure.reason}", failure.details))
                    yield job, ended[job]
                    continue
                worker = (
                    idle.pop() if idle else _Worker(min(set(range(workers)) - {each.slot for each in busy}))
                )
                busy[worker] = job
                worker.send(job)
                yield job, 0.0
            ready = wait([worker.connection for worker in busy]) if busy else []
            for worker in [each for each in busy if each.connection in ready]:
                job, message = busy[worker], worker.receive()
                if isinstance(message, Ended):
                    ended[job] = message
                    del busy[worker]
                    # After a failure the process may be in any state, a lost GPU context for one.
                    worker.stop() if message.failure else idle.append(worker)
                yield job, message
    finally:
        # All are told first, so that they wind down together.
        for worker in (*idle, *busy):
            worker.connection.close()
        deadline = time.monotonic() + GRACE_SECONDS
        for worker in (*idle, *busy):
            worker.stop(max(deadline - time.monotonic(), 0))


def _next_ready(pending: list[Job], ended: dict[Job, Ended]) -> Job | None:
    ready = (index for index, job in enumerate(pending) if all(each in ended for each in job.after))
    index = next(ready, None)
    return None if index is None else pending.pop(index)


def collect_garbage_rarely() -> None:
    """Python would spend seconds walking through torch's objects, while importing it and again at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextmanager
def _spawning() -> Iterator[None]:
    """A spawned process takes its settings from this one, so they are changed for a moment."""
    with _SPAWN_LOCK:
        main, method = sys.modules["__main__"], multiprocessing.get_start_method(allow_none=True)
        spec, added = getattr(main, "__spec__", None), ENVIRONMENT.keys() - os.environ.keys()
        try:
            os.environ.update({name: ENVIRONMENT[name] for name in added})
            # It runs the main module again, unless that goes by this name.
            main.__spec__ = ModuleSpec("__main__", None)
            yield
        finally:
            main.__spec__ = spec
            for name in added:
                os.environ.pop(name, None)
            # Spawning fixes the default method, which the caller may yet want to set.
            multiprocessing.set_start_method(method, force=True)


class _Worker:
    def __init__(self, slot: int) -> None:
        self.slot = slot
        # A forked process could not use CUDA.
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, slot))
        with _spawning():
            self.process.start()
        theirs.close()

    def send(self, job: Job) -> None:
        # If the process has died, `receive` will say so.
        with suppress(ConnectionError):
            self.connection.send(job.work)

    def receive(self) -> Event:
        try:
            message: Event = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            reason = f"the worker process died with exit code {self.process.exitcode}"
            return Ended(Failure(reason, f"{reason}. A code of -9 usually means that memory ran out.\n"))
        return message

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """The process ends when it next uses its connection; a killed one would leave its semaphores."""
        self.connection.close()
        self.process.join(grace)
        self.process.kill()
        self.process.join()


def _serve(connection: Connection, slot: int) -> None:
    # These often reach the whole process group, the last from Slurm; the parent stops the workers.
    for each in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGUSR2", signal.SIGTERM)):
        signal.signal(each, signal.SIG_IGN)
    collect_garbage_rarely()
    last_report = 0.0

    def report(share: float) -> None:
        nonlocal last_report
        if time.monotonic() - last_report > REPORT_INTERVAL:
            last_report = time.monotonic()
            try:
                connection.send(float(share))
            except ConnectionError:
                raise Stopped from None

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if not issubclass(category, Notice):
            return show_here(message, category, *place)
        with suppress(ConnectionError):
            connection.send(str(message))

    show_here, warnings.showwarning = warnings.showwarning, show  # type: ignore[assignment]
    # A broken connection means that the parent is gone.
    with suppress(EOFError, ConnectionError, Stopped):
        while True:
            work = connection.recv()
            try:
                work(report, slot)
                outcome = Ended()
            except Exception as error:
                outcome = Ended(Failure(f"{type(error).__name__}: {error}", traceback.format_exc()))
            connection.send(outcome)
