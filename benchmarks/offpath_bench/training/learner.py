"""An agent, its source of batches, and the loop that trains and measures it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pkgutil import resolve_name
from typing import Any

import torch
from tensordict import TensorDictBase

from offpath.data import check_dataset
from offpath_bench.algorithms.registry import Replay, find_algorithm
from offpath_bench.datasets.store import read_dataset
from offpath_bench.envs import task_specs
from offpath_bench.episodes import greedy_returns, true_values
from offpath_bench.errors import UserError
from offpath_bench.plan import Run
from offpath_bench.regimes import REGIMES
from offpath_bench.seeding import stream_seed
from offpath_bench.steps import episode_sums
from offpath_bench.training.collected_episodes import CollectedEpisodes
from offpath_bench.training.collected_steps import CollectedSegments, CollectedSteps
from offpath_bench.training.health import LastFinitePolicy, runaway_value
from offpath_bench.training.policy import StandardizedPolicy, build
from offpath_bench.training.source import Source
from offpath_bench.training.stored_steps import StoredSteps
from offpath_bench.training.update import update

Point = dict[str, Any]


class Learner:
    """The run's dataset, if it has one, must be in the cache already."""

    def __init__(self, run: Run, device: torch.device) -> None:
        self.run, self.device, cell = run, device, run.cell
        algorithm = find_algorithm(cell.algorithm)
        dataset = read_dataset(cell.dataset.folder) if cell.dataset else None
        self.data_record = dataset.record if dataset else {}
        # Statistics of a growing dataset would tell the learner of steps that it has not seen yet.
        whole = dataset.steps if dataset and not REGIMES[cell.regime].growing else None
        torch.manual_seed(stream_seed(run.seed, "weights"))
        self.agent, self.policy = build(
            resolve_name(algorithm.builder),
            run.task,
            algorithm.options(**cell.options),
            cell.updates,
            device,
            None if whole is None else _return_range(whole),
        )
        self.source: Source
        if dataset is None:
            self.source = self._online_source(algorithm.replay)
        else:
            check_dataset(dataset.steps, task_specs(run.task)[1])
            steps, wanted = dataset.steps.to(device), cell.options["standardize_observations"]
            if wanted and whole is not None and isinstance(self.policy, StandardizedPolicy):
                steps = self.policy.fit(steps)
            self.source = StoredSteps(run, self.agent, steps, device)
        # How the run diverged, if it did.
        self.problem: str | None = None

    def learn(self, report: Callable[[float], None]) -> Iterator[Point]:
        """Train, and yield each point of the learning curve. The last is the final policy's."""
        cell, source = self.run.cell, self.source
        torch.manual_seed(stream_seed(self.run.seed, "noise"))
        marks = {-(-cell.updates * point // cell.evaluations) for point in range(1, cell.evaluations + 1)}
        finite = LastFinitePolicy(self.agent.policy, continuous=self.run.task.kind == "continuous")
        with closing(source.batches()) as batches:
            for done, batch in enumerate(batches, start=1):
                terms = update(self.agent, batch, done)
                if done % source.round_length == 0 or done == cell.updates:
                    self.problem = finite.check(terms, batch, done)
                    report(done / cell.updates)
                if self.problem or done == cell.updates:
                    break
                if done in marks and finite.is_finite(batch):
                    yield self._measure(done, terms)
        yield self._measure(done, terms)
        # A run whose values run away is trained to the end like any other: it may yet recover.
        if not self.problem and (value := self._mean_value(batch, terms)) is not None:
            self.problem = runaway_value(value, self.run.task, cell.options, source.max_reward)

    def _online_source(self, replay: Replay) -> Source:
        run, agent, device = self.run, self.agent, self.device
        if replay == "recent":
            return CollectedSegments(run, agent, device)
        if agent.samples == "paths":
            return CollectedEpisodes(run, agent, device, replay)
        if REGIMES[run.cell.regime].demonstrations:
            raise UserError(f'{run.cell.regime} needs an agent with samples="paths", which replays episodes')
        return CollectedSteps(run, agent, device, prioritized=replay == "errors")

    def _measure(self, done: int, terms: TensorDictBase) -> Point:
        run, source = self.run, self.source
        seed = stream_seed(run.seed, "evaluation")
        returns = greedy_returns(run.task, self.policy, run.cell.evaluation_episodes, seed, self.device)
        return {
            "updates": done,
            "iterations": -(-done // source.updates_per_iteration),
            "env_steps": source.env_steps,
            "return_mean": returns.mean().item(),
            "return_std": returns.std(correction=0).item(),
            **self._values(),
            **source.figures(),
            **{name: value.double().mean().item() for name, value in terms.items()},
        }

    def _values(self) -> dict[str, float]:
        """The critic's estimate and the true discounted return, over the same stored pairs."""
        run, cell, critic = self.run, self.run.cell, self.agent.critic
        seed = stream_seed(run.seed, "value pairs")
        if critic is None or not cell.value_pairs:
            return {}
        if (pairs := self.source.pairs(cell.value_pairs, torch.Generator().manual_seed(seed))) is None:
            return {}
        with torch.no_grad():
            estimate = critic(pairs.copy()).mean().item()
        gamma = cell.options["gamma"]
        truth = true_values(run.task, self.policy, pairs, gamma, cell.value_steps, seed, self.device)
        return {"value_estimate": estimate, "true_value": truth.mean().item()}

    @torch.no_grad()
    def _mean_value(self, batch: TensorDictBase, terms: TensorDictBase) -> float | None:
        if "pred_value" in terms:
            return terms["pred_value"].mean().item()
        return None if self.agent.critic is None else self.agent.critic(batch).mean().item()


def _return_range(steps: TensorDictBase) -> float:
    # The last episode may have been cut short to fit.
    returns = episode_sums(steps, steps["next", "reward"])[:-1]
    return (returns.max() - returns.min()).item() if len(returns) else 0.0
