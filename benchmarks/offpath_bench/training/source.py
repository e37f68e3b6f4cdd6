"""Where a run's batches come from. Online and offline training differ in this alone."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.collectors import Collector

from offpath_bench.algorithms.agent import Agent
from offpath_bench.behaviour import BehaviourPolicy
from offpath_bench.envs import make_env, task_specs
from offpath_bench.plan import Run
from offpath_bench.regimes import Mixture
from offpath_bench.seeding import stream_seed

Batches = Generator[TensorDictBase, None, None]


class Source(ABC):
    # The policy is checked after this many updates, and so always before it acts again.
    round_length: int
    updates_per_iteration = 1

    def __init__(self, run: Run, device: torch.device) -> None:
        self.options: dict[str, Any] = run.cell.options
        self.device = device
        self.generator = torch.Generator(device).manual_seed(stream_seed(run.seed, "sampling"))
        self.env_steps = 0
        self.max_reward = 0.0

    @abstractmethod
    def batches(self) -> Batches:
        """One batch for each update. The loss has written "td_error" to it when the next is asked for."""

    def pairs(self, count: int, generator: torch.Generator) -> TensorDictBase | None:
        """Steps that the learner may have seen, with the simulator's state, if that is kept."""
        return None

    def figures(self) -> dict[str, float]:
        """What the learning curve says of the data."""
        return {}

    def _note_rewards(self, steps: TensorDictBase) -> None:
        self.max_reward = max(self.max_reward, steps["next", "reward"].abs().max().item())


class OnlineSource(Source):
    """The agent explores a batch of `envs` envs, or a single one."""

    RECENT_EPISODES = 10

    def __init__(self, run: Run, agent: Agent, device: torch.device, envs: int | None = None) -> None:
        super().__init__(run, device)
        self.agent, self.policy = agent, agent.policy
        observation_spec, action_spec = task_specs(run.task)
        if "epsilon" in self.options and (agent.samples == "transitions" or self.options["epsilon"]):
            mixture = Mixture(self.options["epsilon"], self.options["exploration_noise"])
            self.policy = BehaviourPolicy(action_spec.to(device), mixture, agent.policy)
        self.env = make_env(run.task, self.policy, envs, stream_seed(run.seed, "env"), device)
        observed = list(observation_spec.keys())
        # Recurrent states are left out: whole episodes start from zeros.
        self.kept = [
            *observed,
            "action",
            *(("next", key) for key in (*observed, "reward", "done", "terminated")),
        ]
        self.returns: deque[float] = deque(maxlen=max(envs or 1, self.RECENT_EPISODES))
        self._running = 0.0, 0

    def figures(self) -> dict[str, float]:
        level = {"level": self.env.base_env.level} if hasattr(self.env, "level") else {}
        return level | ({"train_return": fmean(self.returns)} if self.returns else {})

    @contextmanager
    def _collector(self, steps_per_env: int, **settings: Any) -> Generator[Collector, None, None]:
        collector = Collector(
            self.env,
            self.policy,
            frames_per_batch=steps_per_env * self.env.batch_size.numel(),
            auto_register_policy_transforms=False,
            **settings,
        )
        try:
            yield collector
        finally:
            collector.shutdown()

    def _note(self, steps: TensorDictBase) -> None:
        """Count new steps, which follow on from those before."""
        self.env_steps += len(steps)
        self._note_rewards(steps)
        (total, length), returns, lengths = self._running, [], []
        for reward, done in zip(
            *(steps["next", key].flatten().tolist() for key in ("reward", "done")), strict=True
        ):
            total, length = total + reward, length + 1
            if done:
                returns.append(total)
                lengths.append(length)
                total, length = 0.0, 0
        self._running = total, length
        self.returns.extend(returns)
        if self.agent.on_episodes is not None:
            self.agent.on_episodes(returns, lengths)
