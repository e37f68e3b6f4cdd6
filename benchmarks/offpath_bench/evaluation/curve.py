"""The learning curve: snapshots of each member's policy, measured together in its task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from offpath_bench.algorithms.blueprint import Blueprint
from offpath_bench.algorithms.registry import find_algorithm
from offpath_bench.evaluation.acting import Actors
from offpath_bench.evaluation.rollouts import greedy_returns, returns
from offpath_bench.evaluation.runaway import runaway_value
from offpath_bench.evaluation.settings import Measurement
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import CPU, greedy
from offpath_bench.tasks.episodes import Act, as_act
from offpath_bench.tasks.replaying import replays
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.training.loop import Callback, Training

Point = dict[str, Any]
# The "point" so far, the policy's "weights", and the "pairs" whose true value is wanted, if any.
Snapshot = dict[str, Any]


@dataclass
class Record:
    """What is known of one member."""

    blueprint: Blueprint
    seed: int
    # The live one, on raw observations.
    policy: TensorDictModuleBase
    points: list[Point] = field(default_factory=list)
    # How it diverged, if it did.
    problem: str | None = None
    final_weights: dict[str, Tensor] | None = None


class Curve(Callback):
    """`poll` is called during a measurement. If it raises, the snapshots wait, in a checkpoint too."""

    SAVED = ("points", "problem", "final_weights")

    def __init__(
        self,
        records: Sequence[Record],
        measurement: Measurement,
        device: torch.device,
        poll: Callable[[float], object],
        on_point: Callable[[int], object] = lambda member: None,
        threads: int = 1,
    ) -> None:
        self.records, self.measurement, self.threads = records, measurement, threads
        self.poll, self.on_point, self.share = poll, on_point, 0.0
        self.task = records[0].blueprint.task
        # The PCL paper's envs are stepped with the policy, and their networks are small.
        self.device = CPU if self.task.from_pcl_paper else device
        updates, points = records[0].blueprint.updates, measurement.evaluations
        self.marks = {-(-updates * point // points) for point in range(1, points + 1)}
        self.waiting: list[tuple[int, Snapshot]] = []

    def on_start(self, training: Training) -> None:
        self.on_iteration(training)

    def on_update(self, training: Training) -> None:
        for index, (member, record) in enumerate(zip(training.members, self.records, strict=True)):
            if record.final_weights is None and (member.problem or training.done in self.marks):
                with training.timing("evaluation"), torch.no_grad():
                    self._take_snapshot(training, index)

    def on_iteration(self, training: Training) -> None:
        while self.waiting:
            self.share = training.done / training.updates
            # The oldest snapshot of each member, in the members' order.
            earliest = dict(sorted(dict(reversed(self.waiting)).items()))
            with training.timing("evaluation"):
                points = self.measure(earliest)
            self.waiting = [(index, each) for index, each in self.waiting if each is not earliest[index]]
            for index, point in zip(earliest, points, strict=True):
                self.records[index].points.append(point)
                self.on_point(index)

    def state_dict(self) -> dict[str, Any]:
        records = [{name: getattr(record, name) for name in self.SAVED} for record in self.records]
        return {"records": records, "waiting": self.waiting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for record, own in zip(self.records, state["records"], strict=True):
            vars(record).update(own)
        self.waiting = state["waiting"]

    def measure(self, snapshots: dict[int, Snapshot]) -> list[Point]:
        """The whole points of these members' snapshots."""
        points = [dict(each["point"]) for each in snapshots.values()]
        if not self.task.has_simulator:
            return points
        for index, snapshot in snapshots.items():
            self._policies[index].load_state_dict(snapshot["weights"])
        with greedy(stream_seed(self.records[0].seed, "evaluation"), self.device):
            for point, own in zip(points, self._returns(list(snapshots)), strict=True):
                point |= {"return_mean": own.mean().item(), "episode_std": own.std(correction=0).item()}
            if valued := {index: each for index, each in snapshots.items() if each["pairs"]}:
                for index, own in zip(valued, self._true_values(valued), strict=True):
                    points[list(snapshots).index(index)]["true_value"] = own.mean().item()
        return points

    @cached_property
    def _policies(self) -> list[TensorDictModuleBase]:
        return [record.blueprint.blank_policy(self.device) for record in self.records]

    @cached_property
    def _actors(self) -> Actors:
        assert self.task.spaces is not None
        return Actors(self._policies, self.task.spaces.observation_size, self.device)

    def _returns(self, members: list[int]) -> Tensor:
        task, count = self.task, self.measurement.evaluation_episodes
        seeds = self._seeds(members, "evaluation")
        if task.from_pcl_paper:
            (policy,) = self._policies
            with policy.register_forward_pre_hook(lambda *_: self._poll()):
                return greedy_returns(task, policy, count, seeds[0])[None]
        resets = [stream_seed(seed, episode) for seed in seeds for episode in range(count)]
        return returns(task, self._act(members, seeds, count), resets, threads=self.threads).view(-1, count)

    def _true_values(self, snapshots: dict[int, Snapshot]) -> Tensor:
        """Of taking each stored action in its stored state. A critic bootstraps through the time limit."""
        members, count = list(snapshots), self.measurement.value_pairs
        seeds = self._seeds(members, "true values")
        gammas = [self.records[index].blueprint.options["gamma"] for index in members]
        return returns(
            replace(self.task, time_limit=self.measurement.value_steps),
            self._act(members, seeds, count),
            [seed for seed in seeds for _ in range(count)],
            gamma=torch.tensor(gammas, dtype=torch.float64).repeat_interleave(count),
            starts=torch.cat([TensorDict(each["pairs"], count) for each in snapshots.values()]),
            threads=self.threads,
        ).view(-1, count)

    def _seeds(self, members: list[int], stream: str) -> list[int]:
        return [stream_seed(self.records[index].seed, stream) for index in members]

    def _act(self, members: list[int], seeds: list[int], episodes: int) -> Act:
        if find_algorithm(self.records[0].blueprint.algorithm).has_fixed_shapes(self.task):
            act = self._actors.acting(members, seeds, episodes)
        else:
            act = as_act(self._policies[0], self.device)

        def polled(observations: Tensor, ids: Tensor) -> Tensor:
            self._poll()
            return act(observations, ids)

        return polled

    def _poll(self) -> None:
        self.poll(self.share)

    def _take_snapshot(self, training: Training, index: int) -> None:
        member, record = training.members[index], self.records[index]
        batch, terms, critic = training.batch(index), training.terms(index), member.agent.critic
        is_final = member.problem or training.done == training.updates
        if not is_final and not member.is_finite(batch):
            return
        source, count = member.source, self.measurement.value_pairs
        point: Point = {
            "updates": training.done,
            "iterations": -(-training.done // source.updates_per_iteration),
            "env_steps": source.env_steps,
            "return_mean": None,
            "episode_std": None,
        }
        generator, starts = torch.Generator().manual_seed(stream_seed(record.seed, "value pairs")), None
        if critic and count and (pairs := source.pairs(count, generator)) is not None:
            point |= {"value_estimate": critic(pairs.copy()).mean().item(), "true_value": None}
            if replays(self.task, pairs, source.max_reward):
                starts = pairs.select(STATE_KEY, "action").cpu().to_dict()
        point |= source.figures() | {name: value.double().mean().item() for name, value in terms.items()}
        weights = {name: each.to("cpu", copy=True) for name, each in record.policy.state_dict().items()}
        self.waiting.append((index, {"point": point, "weights": weights, "pairs": starts}))
        if not is_final:
            return
        record.final_weights, record.problem = weights, member.problem
        # A run whose values run away is trained to the end like any other: it may yet recover.
        if not record.problem and ("pred_value" in terms or critic):
            value = (terms["pred_value"] if "pred_value" in terms else critic(batch.copy())).mean().item()  # type: ignore[misc]
            record.problem = runaway_value(
                value, record.blueprint.task, record.blueprint.options, source.max_reward
            )
