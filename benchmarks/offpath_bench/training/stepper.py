"""Taking updates by the fastest route that their agents allow."""

import warnings
from collections.abc import Sequence
from functools import partial

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor

from offpath_bench.algorithms.agent import Agent
from offpath_bench.training.capture import Captured
from offpath_bench.training.source import Source
from offpath_bench.training.update import Terms, update


class Stepper:
    """Turns a draw of each source into one update of its agent. With `capture`, shapes must be fixed."""

    def __init__(
        self, agents: Sequence[Agent], sources: Sequence[Source], device: torch.device, capture: bool
    ) -> None:
        self.agents, self.sources, self.device = agents, sources, device
        self.engine = "eager" if not capture else "cuda_graph" if device.type == "cuda" else "trace"
        self.capture_failure: str | None = None
        # One for each combination of the actor's and the targets' turns.
        self._captured: dict[tuple[bool, bool], Captured] = {}

    def step(self, draws: Sequence[TensorDictBase], number: int) -> Terms:
        first = self.agents[0]
        turns = number % first.actor_period == 0, number % first.target_period == 0
        terms = self._update(draws, turns) if self.engine == "eager" else self._replay(draws, turns)
        for agent in self.agents:
            if agent.scheduler is not None:
                agent.scheduler.step()
        return terms

    def _update(self, draws: Sequence[TensorDictBase], turns: tuple[bool, bool]) -> Terms:
        batches = [source.batch(draw) for source, draw in zip(self.sources, draws, strict=True)]
        return update(self.agents, batches, *turns)

    def _replay(self, draws: Sequence[TensorDictBase], turns: tuple[bool, bool]) -> Terms:
        keys = sorted(draws[0].keys(True, True), key=str)
        if turns not in self._captured:
            function = partial(self._update_from_tensors, keys, draws[0].shape, turns)
            self._captured[turns] = Captured(function, self.device)
        terms = self._captured[turns](*(draw.get(key) for draw in draws for key in keys))
        if failure := self._captured[turns].failure:
            self.engine, self.capture_failure = "eager", f"the update could not be captured: {failure}"
            warnings.warn(f"{self.capture_failure}. The run goes on, more slowly.", stacklevel=1)
        return terms

    def _update_from_tensors(
        self, keys: list[NestedKey], shape: torch.Size, turns: tuple[bool, bool], *tensors: Tensor
    ) -> Terms:
        rest = iter(tensors)
        return self._update(
            [TensorDict({key: next(rest) for key in keys}, shape) for _ in self.agents], turns
        )
