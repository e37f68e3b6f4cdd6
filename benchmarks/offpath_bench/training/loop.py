"""The one training loop, and the hooks into it."""

import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from tensordict import TensorDictBase

from offpath_bench.support.errors import Notice, UserError
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import seeded
from offpath_bench.support.workers import Stopped
from offpath_bench.training.engine import Engine, RecordingEngine
from offpath_bench.training.member import Member
from offpath_bench.training.method import Precision
from offpath_bench.training.stored_steps import StackedSteps, StoredSteps
from offpath_bench.training.update import Terms


class Callback:
    """Override any of the hooks. Each is handed the `Training`, and callbacks are called in their order.

    With `fixed_shapes`, an update is recorded once: change a coefficient in place, as a buffer.
    """

    def on_start(self, training: "Training") -> None:
        pass

    def on_update(self, training: "Training") -> None:
        pass

    def on_iteration(self, training: "Training") -> None:
        """After the updates on one lot of fresh data, when the state is whole and can be saved."""

    def on_end(self, training: "Training") -> None:
        """After the last update, or after `training.stop()`."""


class Training:
    """A training in progress: `done` of `updates` updates for each of its `members`."""

    def __init__(
        self,
        members: Sequence[Member],
        seeds: Sequence[int],
        updates: int,
        device: torch.device,
        compiles: bool,
        precision: Precision,
    ) -> None:
        self.members, self.seeds, self.updates, self.device = members, seeds, updates, device
        self.compiles, self.precision = compiles, precision
        self.done, self.was_stopped = 0, False
        self.seconds: Counter[str] = Counter()
        self.engine = "eager"
        self.failure: str | None = None
        sources = [member.source for member in members]
        self._records = all(each.agent.fixed_shapes and each.source.has_fixed_shapes for each in members)
        stored = [each for each in sources if isinstance(each, StoredSteps)]
        if len(members) > 1 and not (self._records and stored == sources):
            raise UserError(
                "several agents train as a population only if each has fixed_shapes=True, and its source is "
                "what load_logs returns, without a sampler"
            )
        self._source = StackedSteps(stored) if len(members) > 1 else sources[0]
        self._phase = "updates" if stored else "collection"
        self._terms: Terms = {}
        self._batch: Any = None

    def terms(self, member: int = 0) -> Terms:
        """The loss's outputs in the latest update. On a GPU, the next update overwrites them."""
        return {name: self._of(member, term) for name, term in self._terms.items()}

    def batch(self, member: int = 0) -> TensorDictBase:
        """That of the latest update."""
        return self._of(member, self._batch)

    def stop(self) -> None:
        """End the training after the current iteration."""
        self.was_stopped = True

    @property
    def has_ended(self) -> bool:
        return self.done >= self.updates or all(member.problem for member in self.members)

    def run(self, callbacks: Sequence[Callback]) -> None:
        """A callback may raise `Stopped` between iterations, which is raised again after `on_end`."""
        with ExitStack() as stack:
            stack.enter_context(seeded(stream_seed(self.seeds[0], "noise"), self.device))
            for member in self.members:
                stack.callback(member.source.close)
            stopping = None
            try:
                for callback in callbacks:
                    callback.on_start(self)
                # A callback may have loaded a checkpoint, so weights are stacked only now.
                with self._engine() as engine:
                    while not self.has_ended and not self.was_stopped:
                        self._iterate(engine, callbacks)
                        for callback in callbacks:
                            callback.on_iteration(self)
            except Stopped as error:
                stopping, self.was_stopped = error, True
            for callback in callbacks:
                callback.on_end(self)
            if stopping:
                raise stopping

    def state_dict(self) -> dict[str, Any]:
        return {
            "done": self.done,
            "seconds": dict(self.seconds),
            "compiles": self.compiles,
            "precision": self.precision,
            "engine": [self.engine, self.failure],
            "members": [member.state_dict() for member in self.members],
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["precision"] != self.precision:
            warnings.warn(f"a resumed run keeps its precision, {state['precision']}", Notice, stacklevel=1)
        self.done, self.compiles, self.precision = state["done"], state["compiles"], state["precision"]
        self.engine, self.failure = state["engine"]
        self.seconds.update(state["seconds"])
        for member, own in zip(self.members, state["members"], strict=True):
            member.load_state_dict(own)
        torch.set_rng_state(state["random"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_random"], self.device)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Count the block's time towards `phase`, and the wait for queued updates towards those."""
        if self.device.type == "cuda" and phase not in ("updates", "collection"):
            with self.timing("updates"):
                torch.cuda.synchronize(self.device)
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds.update({phase: time.perf_counter() - started})

    @contextmanager
    def _engine(self) -> Iterator[Engine]:
        agents, bfloat16 = [member.agent for member in self.members], self.precision == "bfloat16"
        if self._records:
            engine: Engine = RecordingEngine(agents, self.seeds, self.device, self.compiles, bfloat16)
        else:
            engine = Engine(agents[0], bfloat16)
        products = torch.backends.cuda.matmul
        if switches := self.precision == "tf32" and products.fp32_precision != "tf32":
            products.allow_tf32 = True
        try:
            yield engine
        finally:
            if switches:
                products.allow_tf32 = False
            engine.learner.release()
            # A member that diverged was trained along with the others.
            for member in self.members:
                if member.problem:
                    member.restore()

    def _iterate(self, engine: Engine, callbacks: Sequence[Callback]) -> None:
        batches = self._source.iteration()
        while True:
            with self.timing(self._phase):
                batch = next(batches, None)
            if batch is None or self.has_ended:
                return
            self.done += 1
            with self.timing("updates"):
                self._batch, self._terms = batch, engine.step(batch, self.done)
            self.engine, self.failure, self.compiles = engine.name, engine.failure, engine.compiles
            if self.done % self._source.round_length == 0 or self.done == self.updates:
                with self.timing("evaluation"):
                    self._check()
            for callback in callbacks:
                callback.on_update(self)

    def _check(self) -> None:
        for index, member in enumerate(self.members):
            if not member.problem:
                member.check(self.terms(index), self.batch(index), self.done)

    def _of(self, member: int, stacked: Any) -> Any:
        return stacked[member] if len(self.members) > 1 else stacked
