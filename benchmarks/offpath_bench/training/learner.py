"""One seed's agent, its source of batches, and what is known of its progress."""

from pkgutil import resolve_name
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath_bench.algorithms.registry import Replay, find_algorithm
from offpath_bench.evaluation.curve import Point, Snapshot
from offpath_bench.matrix.plan import Run
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.support.errors import UserError
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.training.collected_episodes import CollectedEpisodes
from offpath_bench.training.collected_steps import CollectedSegments, CollectedSteps
from offpath_bench.training.health import LastFinitePolicy, runaway_value
from offpath_bench.training.policy import StandardizedPolicy, build
from offpath_bench.training.source import Source
from offpath_bench.training.stored_steps import StoredSteps, TrainingData
from offpath_bench.training.update import Terms


class Learner:
    # What a checkpoint holds besides the parts with a state of their own.
    PROGRESS = ("curve", "problem", "final_weights")

    def __init__(self, run: Run, data: TrainingData | None, device: torch.device) -> None:
        self.run, cell = run, run.cell
        algorithm = find_algorithm(cell.algorithm)
        torch.manual_seed(stream_seed(run.seed, "weights"))
        self.agent, self.policy = build(
            resolve_name(algorithm.builder),
            run.task,
            algorithm.options(**cell.options),
            cell.updates,
            device,
            None if data is None else data.return_range,
        )
        self.source: Source
        if data is None:
            self.source = self._online_source(algorithm.replay, device)
        else:
            self.source = StoredSteps(run, self.agent, data.steps, device)
            if data.statistics and isinstance(self.policy, StandardizedPolicy):
                self.policy.adopt(data.statistics)
        self.finite = LastFinitePolicy(self.agent.policy, continuous=run.task.kind == "continuous")
        self.marks = {
            -(-cell.updates * point // cell.evaluations) for point in range(1, cell.evaluations + 1)
        }
        self.curve: list[Point] = []
        # How the run diverged, if it did.
        self.problem: str | None = None
        self.final_weights: dict[str, Tensor] | None = None

    @property
    def has_ended(self) -> bool:
        return self.final_weights is not None

    def is_reviewed_after(self, done: int) -> bool:
        return not self.has_ended and (done % self.source.round_length == 0 or done in self.marks)

    def review(self, done: int, draw: TensorDictBase, terms: Terms) -> Snapshot | None:
        """Check the policy after an update, and return a snapshot if the learning curve has a point here."""
        cell, batch = self.run.cell, self.source.batch(draw)
        if done % self.source.round_length == 0 or done == cell.updates:
            self.problem = self.finite.check(terms, batch, done)
        if not self.problem and done < cell.updates:
            return (
                self._snapshot(done, terms) if done in self.marks and self.finite.is_finite(batch) else None
            )
        snapshot = self._snapshot(done, terms)
        self.final_weights = snapshot["weights"]
        # A run whose values run away is trained to the end like any other: it may yet recover.
        if not self.problem and (value := self._mean_value(batch, terms)) is not None:
            self.problem = runaway_value(value, self.run.task, cell.options, self.source.max_reward)
        return snapshot

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {name: getattr(self, name) for name in self.PROGRESS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        vars(self).update({name: state[name] for name in self.PROGRESS})

    def _parts(self) -> dict[str, Any]:
        # The source comes first, since it calls `on_episodes`, which may change the loss.
        names = ("loss", "policy", "optimizer", "scheduler", "target_updater")
        parts = {"source": self.source, "finite": self.finite} | {
            name: getattr(self.agent, name) for name in names
        }
        return {name: part for name, part in parts.items() if part is not None}

    def _online_source(self, replay: Replay, device: torch.device) -> Source:
        run, agent = self.run, self.agent
        if replay == "recent":
            return CollectedSegments(run, agent, device)
        if agent.samples == "paths":
            return CollectedEpisodes(run, agent, device, replay)
        if REGIMES[run.cell.regime].demonstrations:
            raise UserError(f'{run.cell.regime} needs an agent with samples="paths", which replays episodes')
        return CollectedSteps(run, agent, device, prioritized=replay == "errors")

    @torch.no_grad()
    def _snapshot(self, done: int, terms: Terms) -> Snapshot:
        source, critic, count = self.source, self.agent.critic, self.run.cell.value_pairs
        point: Point = {
            "updates": done,
            "iterations": -(-done // source.updates_per_iteration),
            "env_steps": source.env_steps,
            "return_mean": None,
            "episode_std": None,
        }
        generator = torch.Generator().manual_seed(stream_seed(self.run.seed, "value pairs"))
        starts = None
        if critic and count and (pairs := source.pairs(count, generator)) is not None:
            point |= {"value_estimate": critic(pairs.copy()).mean().item(), "true_value": None}
            starts = pairs.select(STATE_KEY, "action").cpu().to_dict()
        point |= source.figures() | {name: value.double().mean().item() for name, value in terms.items()}
        weights = {name: each.to("cpu", copy=True) for name, each in self.policy.state_dict().items()}
        return {"point": point, "weights": weights, "pairs": starts}

    @torch.no_grad()
    def _mean_value(self, batch: TensorDictBase, terms: Terms) -> float | None:
        if "pred_value" in terms:
            return terms["pred_value"].mean().item()
        return None if self.agent.critic is None else self.agent.critic(batch).mean().item()
