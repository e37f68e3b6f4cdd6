"""What the sources share in which an agent collects its own data."""

from abc import abstractmethod
from collections import deque
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase

from offpath_bench.algorithms.agent import Agent
from offpath_bench.algorithms.blueprint import Blueprint
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.behaviour import BehaviourPolicy
from offpath_bench.tasks.envs import task_specs
from offpath_bench.tasks.mixture import Mixture
from offpath_bench.training.source import Source


class OnlineSource(Source):
    """The agent explores `envs` envs, and what it meets goes into a replay."""

    RECENT_EPISODES = 10
    # After a resume, `on_episodes` is told this many again.
    RETOLD_EPISODES = 1000

    def __init__(
        self, blueprint: Blueprint, agent: Agent, seed: int, device: torch.device, envs: int = 1
    ) -> None:
        self.options, self.device = blueprint.options, device
        self.generator = torch.Generator(device).manual_seed(stream_seed(seed, "sampling"))
        self.agent, self.policy = agent, agent.policy
        observation_spec, action_spec = task_specs(blueprint.task)
        if "epsilon" in self.options and (agent.samples == "transitions" or self.options["epsilon"]):
            mixture = Mixture(self.options["epsilon"], self.options["exploration_noise"])
            self.policy = BehaviourPolicy(
                action_spec.to(device), mixture, agent.policy, blueprint.task.rounding
            )
        self.env_seed = stream_seed(seed, "env")
        observed = list(observation_spec.keys())
        # Recurrent states are left out: whole episodes start from zeros.
        self.kept = [
            *observed,
            "action",
            *(("next", key) for key in (*observed, "reward", "done", "terminated")),
        ]
        self._recent = max(envs, self.RECENT_EPISODES)
        self._episodes: deque[tuple[float, int]] = deque(maxlen=max(self._recent, self.RETOLD_EPISODES))
        self._running = 0.0, 0

    def figures(self) -> dict[str, float]:
        returns = [total for total, _ in self._episodes][-self._recent :]
        return {"train_return": fmean(returns)} if returns else {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "random": self.generator.get_state(),
            "env_steps": self.env_steps,
            "max_reward": self.max_reward,
            "episodes": list(self._episodes),
            "running": self._running,
            "replay": None if (stored := self._stored()) is None else (stored.to_dict(), list(stored.shape)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["replay"]:
            self._store(TensorDict(*state["replay"], device=self.device))
        self.generator.set_state(state["random"])
        self.env_steps, self.max_reward = state["env_steps"], state["max_reward"]
        self._running = state["running"]
        self._announce(state["episodes"])

    @abstractmethod
    def _stored(self) -> TensorDictBase | None:
        """What `_store` needs to fill a new replay alike."""

    @abstractmethod
    def _store(self, stored: TensorDictBase) -> None: ...

    def _note(self, steps: TensorDictBase) -> None:
        """Count new steps, which follow on from those before."""
        self.env_steps += len(steps)
        self.max_reward = max(self.max_reward, steps["next", "reward"].abs().max().item())
        (total, length), ended = self._running, []
        for reward, done in zip(
            *(steps["next", key].flatten().tolist() for key in ("reward", "done")), strict=True
        ):
            total, length = total + reward, length + 1
            if done:
                ended.append((total, length))
                total, length = 0.0, 0
        self._running = total, length
        self._announce(ended)

    def _announce(self, ended: list[tuple[float, int]]) -> None:
        self._episodes.extend(ended)
        if self.agent.on_episodes is not None:
            self.agent.on_episodes([total for total, _ in ended], [length for _, length in ended])
