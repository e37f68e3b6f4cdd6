"""Taking updates by the fastest route that their agents allow."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from offpath_bench.algorithms.agent import Agent
from offpath_bench.support.errors import Notice, UserError, first_line
from offpath_bench.support.streams import forked
from offpath_bench.training.blocks import Blocks, block_generator, block_length
from offpath_bench.training.noise import count_normals
from offpath_bench.training.population import Population, require_stackable
from offpath_bench.training.recording import CudaGraph, Function, compiled, traced, undone
from offpath_bench.training.update import Alone, Learner, Terms, update


class Engine:
    """Runs one agent's update as it is written. Batches and terms have no dimension over members."""

    compiles = False
    # "eager", "trace" or "cuda_graph".
    route = "eager"
    # Why a slower route was taken.
    failure: str | None = None

    def __init__(self, agent: Agent, bfloat16: bool) -> None:
        self.first, self.bfloat16 = agent, bfloat16
        self.learner: Learner = Alone(agent)

    @property
    def name(self) -> str:
        return (
            {"trace": "compiled", "cuda_graph": "compiled_cuda_graph"}[self.route]
            if self.compiles
            else self.route
        )

    def step(self, batch: TensorDictBase, number: int) -> Terms:
        """The update with this number, counted from 1."""
        turns = number % self.first.actor_period == 0, number % self.first.target_period == 0
        terms = self._update(batch, number, turns)
        self.learner.step_schedulers()
        return terms

    def _update(self, batch: TensorDictBase, number: int, turns: tuple[bool, bool]) -> Terms:
        return update(self.learner, batch, None, *turns, self.bfloat16)


class RecordingEngine(Engine):
    """For fixed shapes. With several agents, batches and terms have a first dimension over them."""

    def __init__(
        self,
        agents: Sequence[Agent],
        seeds: Sequence[int],
        device: torch.device,
        compile: bool,
        bfloat16: bool,
    ) -> None:
        super().__init__(agents[0], bfloat16)
        require_stackable(agents)
        self.seeds, self.device, self.compiles = seeds, device, compile
        self.route = "cuda_graph" if device.type == "cuda" else "trace"
        # A trace of an optimiser would fix its learning rate, and only the fused kind reads nothing back.
        steps_itself = self.first.scheduler is None and self.first.optimizer.defaults["fused"]
        if len(agents) > 1 or compile or device.type == "cuda" or not steps_itself:
            self.learner = Population(agents, device)
        self.agents, self._rates = agents, _unscheduled_rates(agents)
        self._normal_count: int | None = None
        # One for each combination of the actor's and the targets' turns.
        self._replays: dict[tuple[bool, ...], Function] = {}

    def _update(self, batch: TensorDictBase, number: int, turns: tuple[bool, bool]) -> Terms:
        if self._rates != _unscheduled_rates(self.agents):
            raise UserError(
                "with fixed_shapes, a learning rate can change only through the agent's scheduler"
            )
        if self._normal_count is None:
            self._prepare(batch, number)
        inputs = [*map(batch.get, self._keys), *self._normals(number)]
        if turns not in self._replays:
            function = partial(_from_tensors, self.learner, self._keys, batch.shape, (*turns, self.bfloat16))
            self._replays[turns] = self._record(function, inputs)
        with torch.no_grad():
            return self._replays[turns](*inputs)

    def _prepare(self, batch: TensorDictBase, number: int) -> None:
        self._keys = sorted(batch.keys(True, True), key=str)
        with self._rehearsal():
            own = batch[0] if len(self.seeds) > 1 else batch.copy()
            self._normal_count = count_normals(lambda: self.first.loss(own))
            self._blocks = Blocks[Tensor](block_length(self._normal_count or 1))
            if isinstance(self.learner, Population) and len(self.seeds) > 1 and number == 1:
                self.learner.require_own_terms(batch, next(iter(self._normals(number)), None))

    def _normals(self, number: int) -> list[Tensor]:
        return [self._blocks.get(number - 1, self._draw_normals)] if self._normal_count else []

    def _draw_normals(self, block: int) -> Sequence[Tensor]:
        shape, device = (self._blocks.length, self._normal_count or 0), self.device
        each = [
            torch.randn(shape, generator=block_generator(seed, "loss noise", block, device), device=device)
            for seed in self.seeds
        ]
        return (torch.stack(each, dim=1) if len(each) > 1 else each[0]).unbind()

    def _record(self, function: Function, inputs: Sequence[Tensor]) -> Function:
        """The furthest of a trace, its compilation and a CUDA graph that works."""
        replay = function
        try:
            replay = self._attempt(traced, function, inputs)
            if self.compiles:
                replay = self._compile(replay, inputs)
            return self._attempt(CudaGraph, replay, inputs) if self.device.type == "cuda" else replay
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            if replay is function:
                # An error of the update itself is raised again here.
                with self._rehearsal():
                    function(*inputs)
                self.compiles = False
            self.route = "eager" if replay is function else "trace"
            self.failure = f"the update could not be captured: {first_line(error)}"
            warnings.warn(f"{self.failure}. The run goes on, more slowly.", Notice, stacklevel=1)
            return replay

    def _compile(self, trace: Function, inputs: Sequence[Tensor]) -> Function:
        try:
            return self._attempt(compiled, trace, inputs)
        except torch._dynamo.exc.TorchDynamoException as error:
            self.compiles = False
            message = f"updates are not compiled, and go on more slowly: {first_line(error)}"
            warnings.warn(message, Notice, stacklevel=1)
            return trace

    @contextmanager
    def _rehearsal(self) -> Iterator[None]:
        """Whatever runs here leaves the weights and the random streams as they were."""
        with undone(self.learner.state()), forked(self.device):
            yield

    def _attempt(
        self, record: Callable[..., Function], function: Function, inputs: Sequence[Tensor]
    ) -> Function:
        with self._rehearsal(), torch.no_grad():
            return record(function, inputs)


def _unscheduled_rates(agents: Sequence[Agent]) -> list[float]:
    return [group["lr"] for each in agents if each.scheduler is None for group in each.optimizer.param_groups]


@torch.enable_grad()
def _from_tensors(
    learner: Learner, keys: list[object], shape: Sequence[int], settings: Sequence[bool], *inputs: Tensor
) -> Terms:
    """The inputs are the batch's entries, and then the loss's noise if it draws any."""
    normals = inputs[-1] if len(inputs) > len(keys) else None
    return update(learner, TensorDict(dict(zip(keys, inputs, strict=False)), shape), normals, *settings)
