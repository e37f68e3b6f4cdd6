"""From agents and sources, as a caller has them, to a finished training."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torchrl.data import RandomSampler, ReplayBuffer

from offpath_bench.algorithms.agent import Agent
from offpath_bench.algorithms.options import UserOptions
from offpath_bench.data.dataset import Dataset
from offpath_bench.data.logs.buffer import LoadedLogs
from offpath_bench.support.errors import UserError, require_count
from offpath_bench.training.loop import Callback, Training
from offpath_bench.training.member import Member
from offpath_bench.training.method import COMPILED_FROM, Compile, Precision, require_method
from offpath_bench.training.source import Sampled, Source
from offpath_bench.training.stored_steps import StoredSteps

T = TypeVar("T")
AnySource: TypeAlias = Source | LoadedLogs | ReplayBuffer


def fit(
    agents: Agent | Sequence[Agent],
    sources: AnySource | Sequence[AnySource],
    *,
    updates: int,
    callbacks: Sequence[Callback] = (),
    seed: int | Sequence[int] = 0,
    compile: Compile = "auto",
    precision: Precision = "float32",
) -> Training:
    """Train an agent in place, or several as one population, and return the finished `Training`.

    A source is what `load_logs` returns, or a TorchRL replay buffer with a batch size. Give one source and
    one seed for all the agents, or a list with one for each.
    """
    listed: list[Any] = list(agents) if isinstance(agents, list | tuple) else [agents]
    _require_settings(listed, updates)
    require_method(compile, precision)
    require_callbacks(callbacks)
    device = listed[0].optimizer.param_groups[0]["params"][0].device
    seeds, datasets = [int(each) for each in _for_each(listed, seed, "seeds")], dict[int, Dataset]()
    members = [
        Member(agent, _as_source(source, agent, own, device, datasets))
        for agent, source, own in zip(listed, _for_each(listed, sources, "sources"), seeds, strict=True)
    ]
    compiles = compile == "on" or (compile == "auto" and updates * len(members) >= COMPILED_FROM)
    training = Training(members, seeds, int(updates), device, compiles, precision)
    training.run(callbacks)
    return training


def _require_settings(agents: list[Any], updates: Any) -> None:
    if not agents or not all(isinstance(each, Agent) for each in agents):
        raise UserError("fit takes an offpath_bench.Agent, or a list of them")
    weights = [id(each.optimizer.param_groups[0]["params"][0]) for each in agents]
    if len(set(weights)) < len(agents):
        raise UserError("two of the agents have the same weights; build each on networks of its own")
    require_count("updates", updates)


def require_callbacks(callbacks: Any) -> None:
    if not isinstance(callbacks, list | tuple) or not all(isinstance(each, Callback) for each in callbacks):
        raise UserError("callbacks must be a list of instances of offpath_bench.Callback")


def _for_each(agents: list[Any], given: T | Sequence[T], name: str) -> list[Any]:
    if not isinstance(given, list | tuple | range):
        return [given] * len(agents)
    if len(given) != len(agents):
        raise UserError(f"there are {len(agents)} agents and {len(given)} {name}")
    return list(given)


def _as_source(
    given: Any, agent: Agent, seed: int, device: torch.device, datasets: dict[int, Dataset]
) -> Source:
    if isinstance(given, Source):
        return given
    buffer = given.buffer if isinstance(given, LoadedLogs) else given
    if not isinstance(buffer, ReplayBuffer):
        raise UserError(
            f"a source is what load_logs returns, or a TorchRL replay buffer; got {type(given).__name__}"
        )
    if buffer is given or type(buffer.sampler) is not RandomSampler or len(buffer.transform):
        return Sampled(buffer, agent, device)
    if id(given) not in datasets:
        datasets[id(given)] = Dataset(buffer.storage[:].to(device), given.observation_spec, given.action_spec)
    path_length = getattr(agent.loss, "path_length", None) or UserOptions().path_length
    return StoredSteps(datasets[id(given)], agent, seed, buffer.batch_size, path_length=path_length)
