"""Where a run's batches come from. Online and offline training differ in this alone."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer

from offpath import EpisodeReplayBuffer
from offpath_bench.algorithms.agent import Agent
from offpath_bench.behaviour import BehaviourPolicy
from offpath_bench.envs import make_env, task_specs
from offpath_bench.plan import Run
from offpath_bench.regimes import Mixture
from offpath_bench.seeding import stream_seed
from offpath_bench.tasks import Task


class Source(ABC):
    # The policy is checked after this many updates, and so always before it acts again.
    round_length: int

    def __init__(self, run: Run, device: torch.device) -> None:
        self.options: dict[str, Any] = run.cell.options
        self.generator = torch.Generator(device).manual_seed(stream_seed(run.seed, "sampling"))
        self.env_steps = 0
        self.max_reward = 0.0

    @abstractmethod
    def batches(self) -> Generator[TensorDictBase, None, None]:
        """One batch for each update, without end."""

    def _note_rewards(self, steps: TensorDictBase) -> None:
        self.max_reward = max(self.max_reward, steps["next", "reward"].abs().max().item())


class StoredSteps(Source):
    """Uniform draws from a dataset on the device: single steps, or runs of them for a path loss."""

    round_length = 100

    def __init__(
        self, run: Run, task: Task, agent: Agent, steps: TensorDictBase, device: torch.device
    ) -> None:
        super().__init__(run, device)
        self.steps = steps
        self._note_rewards(steps)
        self.firsts = torch.arange(len(steps), device=device)
        self.offsets: Tensor | None = None
        if agent.samples == "paths":
            done = steps["next", "done"].squeeze(-1)
            span = 4 * self.options["path_length"]
            if task.algorithmic:
                # A policy with memory must see an episode from its start.
                self.firsts = self.firsts[done.roll(1)]
                span = int(self.firsts.diff(append=self.firsts.new_tensor([len(steps)])).max())
            self.offsets = torch.arange(span, device=device)

    def batches(self) -> Generator[TensorDictBase, None, None]:
        shape, device = (self.options["batch_size"],), self.firsts.device
        while True:
            rows = self.firsts[
                torch.randint(len(self.firsts), shape, generator=self.generator, device=device)
            ]
            # The last stored step ends an episode, so no path runs round the end.
            yield self.steps[
                rows if self.offsets is None else (rows[:, None] + self.offsets) % len(self.steps)
            ]


class CollectedSteps(Source):
    """One noisy step in the env for each update, into a buffer that keeps them all."""

    round_length = 10
    MAX_STORED = 1_000_000

    def __init__(self, run: Run, task: Task, agent: Agent, device: torch.device) -> None:
        super().__init__(run, device)
        noise = Mixture(random_share=0.0, noise=self.options["exploration_noise"])
        self.policy = BehaviourPolicy(task_specs(task)[1].to(device), noise, agent.policy)
        self.env = make_env(task, self.policy, 1, stream_seed(run.seed, "env"), device)
        self.random_steps = -(-self.options["random_steps"] // self.round_length) * self.round_length
        capacity = min(self.random_steps + run.cell.updates + self.round_length, self.MAX_STORED)
        self.buffer = ReplayBuffer(
            storage=LazyTensorStorage(capacity, device=device),
            batch_size=self.options["batch_size"],
            generator=self.generator,
        )

    def batches(self) -> Generator[TensorDictBase, None, None]:
        collector = Collector(
            self.env,
            self.policy,
            frames_per_batch=self.round_length,
            init_random_frames=self.random_steps,
            auto_register_policy_transforms=False,
        )
        try:
            for steps in collector:
                self.env_steps += steps.numel()
                self._note_rewards(steps)
                self.buffer.extend(steps.reshape(-1).select("observation", "action", "next"))
                if self.env_steps > self.random_steps:
                    yield from (self.buffer.sample() for _ in range(self.round_length))
        finally:
            collector.shutdown()


class CollectedEpisodes(Source):
    """The PCL paper's iteration: an update on fresh episodes, then one on replayed episodes."""

    round_length = 2
    STEPS_PER_ENV = 8

    def __init__(self, run: Run, task: Task, agent: Agent, device: torch.device) -> None:
        super().__init__(run, device)
        self.policy, self.episodes = agent.policy, self.options["batch_size"]
        self.env = make_env(task, self.policy, self.episodes, stream_seed(run.seed, "env"), device)
        # Whole episodes start from a zero state, so recurrent states need not be stored.
        observed = list(task_specs(task)[0].keys())
        self.kept = [
            *observed,
            "action",
            *(("next", key) for key in (*observed, "reward", "done", "terminated")),
        ]
        self.buffer = EpisodeReplayBuffer(
            max(self.options["replay_episodes"], self.episodes),
            alpha=self.options["replay_alpha"],
            batch_size=self.episodes,
            generator=self.generator,
        )

    def batches(self) -> Generator[TensorDictBase, None, None]:
        collector = Collector(
            self.env,
            self.policy,
            frames_per_batch=self.episodes * self.STEPS_PER_ENV,
            trajs_per_batch=self.episodes,
            traj_format="cat",
            auto_register_policy_transforms=False,
            postproc=lambda steps: steps.select(*self.kept, ("collector", "traj_ids")),
        )
        try:
            for collected in collector:
                steps = collected.select(*self.kept)
                self.env_steps += steps.numel()
                self._note_rewards(steps)
                self.buffer.extend(steps)
                yield steps
                yield self.buffer.sample()
        finally:
            collector.shutdown()
