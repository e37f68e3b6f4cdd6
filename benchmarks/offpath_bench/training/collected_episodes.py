"""Online batches of whole episodes."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.envs import ExplorationType, set_exploration_type

from offpath import EpisodeReplayBuffer
from offpath_bench.algorithms.agent import Agent
from offpath_bench.algorithms.blueprint import Blueprint
from offpath_bench.algorithms.spec import Replay
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.collection import Episodes
from offpath_bench.tasks.envs import level_of
from offpath_bench.tasks.steps import episode_lengths, episode_sums
from offpath_bench.training.online import OnlineSource
from offpath_bench.training.priorities import Priorities
from offpath_bench.training.source import Batches


class CollectedEpisodes(OnlineSource):
    """The PCL paper's iteration, which starts with one fresh episode in each env.

    PCL updates on those and then on replayed ones, A2C on those alone, and DQN twice on replayed ones.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        agent: Agent,
        seed: int,
        device: torch.device,
        replay: Replay,
        demonstrations: Sequence[TensorDictBase] = (),
    ) -> None:
        self.episodes = blueprint.options["batch_size"]
        super().__init__(blueprint, agent, seed, device, envs=self.episodes)
        self.fresh = Episodes(blueprint.task, self.policy, self.episodes, device)
        self.round_length = self.updates_per_iteration = 1 if replay == "none" else 2
        self.buffer, self.priorities = None, None
        if replay == "none":
            return
        pinned = self.pinned = len(demonstrations)
        capacity = max(self.options["replay_episodes"], self.episodes + pinned)
        shown = [episode.select(*self.kept) for episode in demonstrations]
        self.buffer = EpisodeReplayBuffer(
            capacity,
            alpha=self.options.get("replay_alpha", 0.0),
            demonstrations=torch.cat(shown).to(device) if shown else None,
            batch_size=self.episodes,
            generator=self.generator,
        )
        if replay == "errors":
            alpha, beta = self.options["priority_alpha"], self.options["priority_beta"]
            self.priorities = Priorities(capacity, alpha, beta, self.generator, pinned)

    def iteration(self) -> Batches:
        with set_exploration_type(ExplorationType.RANDOM):
            # With a seed of its own, an iteration needs nothing of the envs' past.
            steps = self.fresh.play(stream_seed(self.env_seed, self.env_steps))
        self._note(steps)
        self._store(steps)
        if self.priorities is None:
            yield steps
            if self.buffer is not None:
                yield self.buffer.sample()
            return
        assert self.buffer is not None
        for _ in range(self.updates_per_iteration):
            index, weights = self.priorities.draw(self.episodes, len(self.buffer))
            batch = self.buffer[index.cpu()]
            lengths = episode_lengths(batch)
            yield batch.set("priority_weight", weights.repeat_interleave(lengths))
            self.priorities.update(index, episode_sums(batch, batch["td_error"].sqrt()) / lengths)

    def figures(self) -> dict[str, float]:
        return level_of(self.fresh.env) | super().figures()

    def close(self) -> None:
        self.fresh.close()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts = {"priorities": self.priorities, "curriculum": getattr(self.fresh.env, "curriculum", None)}
        return {name: part for name, part in parts.items() if part is not None}

    def _stored(self) -> TensorDictBase | None:
        if self.buffer is None or len(self.buffer) == self.pinned:
            return None
        return self.buffer[torch.arange(self.pinned, len(self.buffer))]

    def _store(self, stored: TensorDictBase) -> None:
        if self.buffer is not None:
            index = self.buffer.extend(stored)
            if self.priorities:
                self.priorities.add(index)
