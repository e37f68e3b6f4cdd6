"""The training loop, for one seed or for several of one cell in step."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from offpath_bench.evaluation.curve import Evaluations
from offpath_bench.matrix.plan import Run
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.workers import OnProgress, Stopped
from offpath_bench.training.checkpoints import Checkpoints
from offpath_bench.training.learner import Learner
from offpath_bench.training.stepper import Stepper
from offpath_bench.training.stored_steps import load_training_data


class Team:
    """The runs' dataset, if they have one, must be in the cache already.

    With `evaluators`, that many other processes measure the policies while training goes on.
    """

    def __init__(self, runs: list[Run], device: torch.device, evaluators: int = 0) -> None:
        self.cell, self.device, self.done = runs[0].cell, device, 0
        self.seconds: Counter[str] = Counter()
        with self._timing("setup"):
            self.data = load_training_data(runs[0], device) if self.cell.dataset else None
            self.learners = [Learner(run, self.data, device) for run in runs]
        sources = [each.source for each in self.learners]
        capture = runs[0].is_static and sources[0].has_fixed_shapes
        self.stepper = Stepper([each.agent for each in self.learners], sources, device, capture)
        self.evaluations = Evaluations(runs, evaluators)
        torch.manual_seed(stream_seed(runs[0].seed, "noise"))

    def train(
        self, checkpoints: Checkpoints, report: OnProgress, on_point: Callable[[Learner], None]
    ) -> None:
        """Go on from the latest checkpoint to the end. If `report` raises `Stopped`, save one first."""

        def poll() -> None:
            report(self.done / self.cell.updates)

        def measure(everything: bool) -> None:
            with self._timing("evaluation"):
                for index, point in self.evaluations.finished(poll, everything):
                    self.learners[index].curve.append(point)
                    on_point(self.learners[index])

        def save() -> None:
            with self._timing("checkpoints"):
                checkpoints.save(self.state_dict)

        with ExitStack() as stack:
            stack.callback(self.evaluations.close)
            for learner in self.learners:
                stack.callback(learner.source.close)
            with self._timing("checkpoints"):
                if state := checkpoints.latest():
                    self.load_state_dict(state)
            try:
                while not self._has_ended():
                    self.iterate()
                    measure(everything=False)
                    poll()
                    if checkpoints.is_due():
                        save()
                measure(everything=True)
            except Stopped:
                save()
                raise

    def iterate(self) -> None:
        """The updates of one iteration. The state is whole, and can be saved, between two of these."""
        draws_of_each = zip(*(each.source.iteration() for each in self.learners), strict=True)
        while not self._has_ended():
            with self._timing("updates" if self.data else "collection"):
                draws = next(draws_of_each, None)
            if draws is None:
                return
            self.done += 1
            with self._timing("updates"):
                terms = self.stepper.step(draws, self.done)
            for index, (learner, draw) in enumerate(zip(self.learners, draws, strict=True)):
                if learner.is_reviewed_after(self.done):
                    own = terms if len(draws) == 1 else {name: term[index] for name, term in terms.items()}
                    self._wait_for_device()
                    with self._timing("evaluation"):
                        if snapshot := learner.review(self.done, draw, own):
                            self.evaluations.add(index, snapshot)

    def state_dict(self) -> dict[str, Any]:
        return {
            "done": self.done,
            "seconds": dict(self.seconds),
            "learners": [each.state_dict() for each in self.learners],
            "waiting": list(self.evaluations.waiting),
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.done = state["done"]
        self.seconds.update(state["seconds"])
        for learner, own in zip(self.learners, state["learners"], strict=True):
            learner.load_state_dict(own)
        for index, snapshot in state["waiting"]:
            self.evaluations.add(index, snapshot)
        torch.set_rng_state(state["random"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_random"], self.device)

    def _has_ended(self) -> bool:
        return all(each.has_ended for each in self.learners)

    def _wait_for_device(self) -> None:
        """So that queued updates are not counted as evaluation."""
        if self.device.type == "cuda":
            with self._timing("updates"):
                torch.cuda.synchronize(self.device)

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds.update({phase: time.perf_counter() - started})
