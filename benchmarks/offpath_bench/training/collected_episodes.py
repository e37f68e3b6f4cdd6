"""Online batches of whole episodes."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.envs import ExplorationType, set_exploration_type

from offpath import EpisodeReplayBuffer
from offpath.envs.player import play_episodes
from offpath_bench.algorithms.agent import Agent
from offpath_bench.algorithms.registry import Replay
from offpath_bench.matrix.plan import Run
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.regimes.experts.network import planned_expert
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.collection import Episodes
from offpath_bench.tasks.envs import pcl_paper_env
from offpath_bench.tasks.episodes import play
from offpath_bench.tasks.steps import episode_lengths, episode_sums
from offpath_bench.training.priorities import Priorities
from offpath_bench.training.source import Draws, OnlineSource

# Inputs then have 2 to 10 symbols, as in the authors' demonstrations.
DEMONSTRATION_LEVELS = (2, 8)


class CollectedEpisodes(OnlineSource):
    """The PCL paper's iteration, which starts with one fresh episode in each env.

    PCL updates on those and then on replayed ones, A2C on those alone, and DQN twice on replayed ones.
    """

    STEPS_PER_CHUNK = 4

    def __init__(self, run: Run, agent: Agent, device: torch.device, replay: Replay) -> None:
        self.episodes = run.cell.options["batch_size"]
        super().__init__(run, agent, device, self.STEPS_PER_CHUNK, envs=self.episodes)
        self.round_length = self.updates_per_iteration = 1 if replay == "none" else 2
        self.env.close()
        self.fresh = Episodes(run.task, self.policy, self.episodes, device)
        self.env, self.buffer, self.priorities = self.fresh.env, None, None
        if replay == "none":
            return
        pinned = self.pinned = REGIMES[run.cell.regime].demonstrations
        capacity = max(self.options["replay_episodes"], self.episodes + pinned)
        shown = [episode.select(*self.kept) for episode in demonstrations(run, pinned)]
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

    def iteration(self) -> Draws:
        steps = self._fresh_episodes()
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

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def close(self) -> None:
        self.fresh.close()

    def _parts(self) -> dict[str, Any]:
        parts = {"priorities": self.priorities, "curriculum": getattr(self.env, "curriculum", None)}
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

    def _fresh_episodes(self) -> TensorDictBase:
        """Each env's first episode after a reset of all, so that every step is the current policy's."""
        # With a seed of its own, an iteration needs nothing of the envs' past.
        with set_exploration_type(ExplorationType.RANDOM):
            return self.fresh.play(stream_seed(self.env_seed, self.env_steps))


def demonstrations(run: Run, count: int) -> Iterator[TensorDictBase]:
    """Episodes of the task's scripted solver, or of its trained expert."""
    task, seed = run.task, stream_seed(run.seed, "demonstrations")
    if run.cell.demonstrator:
        with closing(play(task, planned_expert(task, run.cell.demonstrator), seed, count)) as stream:
            yield from islice(stream, count)
        return
    for number, level in enumerate(torch.linspace(*DEMONSTRATION_LEVELS, count).round().int().tolist()):
        env = pcl_paper_env(task, level, batch_size=1)
        env.set_seed(stream_seed(seed, number))
        yield play_episodes(env, policy=None)
