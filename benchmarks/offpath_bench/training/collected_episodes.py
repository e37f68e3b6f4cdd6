"""Online batches of whole episodes."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import torch
from tensordict import TensorDictBase

from offpath import EpisodeReplayBuffer
from offpath_bench.algorithms.agent import Agent
from offpath_bench.algorithms.registry import Replay
from offpath_bench.envs import built_in_env
from offpath_bench.episodes import play
from offpath_bench.experts.network import planned_expert
from offpath_bench.plan import Run
from offpath_bench.regimes import REGIMES
from offpath_bench.seeding import stream_seed
from offpath_bench.steps import episode_lengths, episode_sums
from offpath_bench.training.priorities import Priorities
from offpath_bench.training.source import Batches, OnlineSource

# Inputs then have 2 to 10 symbols, as in the authors' demonstrations.
DEMONSTRATION_LEVELS = (2, 8)


class CollectedEpisodes(OnlineSource):
    """The PCL paper's iteration, which starts with one fresh episode in each env.

    PCL updates on those and then on replayed ones, A2C on those alone, and DQN twice on replayed ones.
    """

    STEPS_PER_CHUNK = 4

    def __init__(self, run: Run, agent: Agent, device: torch.device, replay: Replay) -> None:
        self.episodes = run.cell.options["batch_size"]
        super().__init__(run, agent, device, envs=self.episodes)
        self.round_length = self.updates_per_iteration = 1 if replay == "none" else 2
        self.buffer, self.priorities = None, None
        if replay == "none":
            return
        pinned = REGIMES[run.cell.regime].demonstrations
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

    def batches(self) -> Batches:
        for steps in self._fresh_episodes():
            self._note(steps)
            if self.buffer is None:
                yield steps
            elif self.priorities is None:
                self.buffer.extend(steps)
                yield steps
                yield self.buffer.sample()
            else:
                self.priorities.add(self.buffer.extend(steps))
                for _ in range(self.updates_per_iteration):
                    index, weights = self.priorities.draw(self.episodes, len(self.buffer))
                    batch = self.buffer[index.cpu()]
                    lengths = episode_lengths(batch)
                    yield batch.set("priority_weight", weights.repeat_interleave(lengths))
                    self.priorities.update(index, episode_sums(batch, batch["td_error"].sqrt()) / lengths)

    def _fresh_episodes(self) -> Batches:
        """Each env's first episode after a reset of all, so that every step is the current policy's."""
        with self._collector(
            self.STEPS_PER_CHUNK, postproc=lambda rows: rows.select(*self.kept)
        ) as collector:
            chunks, ended = [], False
            for chunk in collector:
                chunks.append(chunk)
                ended = chunk["next", "done"].any(1) | ended
                if ended.all():
                    rows: TensorDictBase = torch.cat(chunks, dim=1)
                    done = rows["next", "done"].squeeze(-1).int()
                    yield rows[done.cumsum(1) == done]
                    chunks, ended = [], False
                    collector.reset()


def demonstrations(run: Run, count: int) -> Iterator[TensorDictBase]:
    """Episodes of the task's scripted solver, or of its trained expert."""
    task, seed = run.task, stream_seed(run.seed, "demonstrations")
    if run.cell.demonstrator:
        with closing(play(task, planned_expert(task, run.cell.demonstrator), seed, count)) as stream:
            yield from islice(stream, count)
        return
    for number, level in enumerate(torch.linspace(*DEMONSTRATION_LEVELS, count).round().int().tolist()):
        env = built_in_env(task, level)
        env.set_seed(stream_seed(seed, number))
        yield env.rollout(task.time_limit, env.solve)
