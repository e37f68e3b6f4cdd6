"""Measuring a snapshot of a policy in its task, on a CPU: in this process, or in others meanwhile."""

import multiprocessing
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from typing import Any

from tensordict import TensorDict
from tensordict.nn import TensorDictModuleBase

from offpath_bench.evaluation.rollouts import CPU, greedy_returns, true_values
from offpath_bench.matrix.plan import Run
from offpath_bench.support.devices import use_one_thread
from offpath_bench.support.seeding import stream_seed
from offpath_bench.training.policy import blank_policy

Point = dict[str, Any]
# The "point" so far, the policy's "weights", and the "pairs" whose true value is wanted, if any.
Snapshot = dict[str, Any]

# Training waits once this many snapshots are queued for each process.
BACKLOG = 8
POLL_SECONDS = 0.25


class Evaluations:
    """A queue of snapshots, each with the index of its run. They are measured in their order."""

    def __init__(self, runs: list[Run], processes: int) -> None:
        self.runs, self.backlog = runs, BACKLOG * processes
        self.waiting: deque[tuple[int, Snapshot]] = deque()
        self._futures: deque[Future[Point]] = deque()
        self._policy: TensorDictModuleBase | None = None
        self._pool = None
        if processes:
            self._pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start_process)

    def add(self, index: int, snapshot: Snapshot) -> None:
        self.waiting.append((index, snapshot))
        if self._pool:
            # As bytes, since torch would send tensors through shared memory, of which a container has little.
            self._futures.append(self._pool.submit(_measure_bytes, self.runs[index], pickle.dumps(snapshot)))

    def finished(self, poll: Callable[[], object], everything: bool) -> Iterator[tuple[int, Point]]:
        """The points that are ready. If `poll` raises meanwhile, the others stay in the queue."""
        while self.waiting:
            index, snapshot = self.waiting[0]
            if self._pool is None:
                self._policy = self._policy or policy_of(self.runs[index])
                with self._policy.register_forward_pre_hook(lambda *_: poll()):
                    point = _measure(self.runs[index], self._policy, snapshot)
            elif self._futures[0].done():
                point = self._futures.popleft().result()
            elif everything or len(self.waiting) > self.backlog:
                wait([self._futures[0]], POLL_SECONDS)
                poll()
                continue
            else:
                return
            self.waiting.popleft()
            yield index, point

    def close(self) -> None:
        if self._pool:
            # The pool itself would wait for a measurement that has begun.
            for process in self._pool._processes.values():
                process.kill()
            self._pool.shutdown(cancel_futures=True)


def _measure(run: Run, policy: TensorDictModuleBase, snapshot: Snapshot) -> Point:
    cell, pairs = run.cell, snapshot["pairs"]
    if not run.task.has_simulator:
        return snapshot["point"]
    policy.load_state_dict(snapshot["weights"])
    returns = greedy_returns(run.task, policy, cell.evaluation_episodes, stream_seed(run.seed, "evaluation"))
    point = {"return_mean": returns.mean().item(), "episode_std": returns.std(correction=0).item()}
    if pairs is not None:
        starts, seed = TensorDict(pairs, cell.value_pairs), stream_seed(run.seed, "true values")
        truth = true_values(run.task, policy, starts, cell.options["gamma"], cell.value_steps, seed)
        point["true_value"] = truth.mean().item()
    return snapshot["point"] | point


def policy_of(run: Run) -> TensorDictModuleBase:
    return blank_policy(run.cell.algorithm, run.task, run.cell.options, run.cell.updates, CPU)


def _measure_bytes(run: Run, snapshot: bytes) -> Point:
    return _measure(run, policy_of(run), pickle.loads(snapshot))


def _start_process() -> None:
    def end_with_the_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    use_one_thread()
    threading.Thread(target=end_with_the_parent, daemon=True).start()
