"""Fresh episodes of a policy that is being trained."""

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from offpath.envs.player import Player, Policy, play_episodes
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.envs import make_env
from offpath_bench.tasks.episodes import run_to_the_end
from offpath_bench.tasks.simulators import make_simulators


class Episodes:
    """One whole episode in each of `count` envs. The policy is called once a step, on those that still run.

    `env` is a TorchRL env for the PCL paper's tasks, and otherwise
    the simulators.
    """

    def __init__(self, task: Task, policy: Policy, count: int, device: torch.device) -> None:
        self.task, self.policy, self.count, self.device = task, policy, count, device
        if task.from_pcl_paper:
            self.env = make_env(task, policy, count, 0, device)
        else:
            self.env = make_simulators(task, count)

    def play(self, seed: int) -> TensorDictBase:
        """The episodes laid end to end, under the ambient exploration type.

        Of earlier calls, only the curriculum has any effect on them.
        """
        if not self.task.from_pcl_paper:
            return self._simulate(seed)
        self.env.set_seed(seed)
        return play_episodes(self.env, self.policy)

    def close(self) -> None:
        self.env.close()

    def _simulate(self, seed: int) -> TensorDictBase:
        first = self.env.reset([stream_seed(seed, episode) for episode in range(self.count)])
        flags = {key: torch.zeros(self.count, 1, dtype=torch.bool) for key in ("done", "terminated")}
        player = Player(self.policy, TensorDict(flags, self.count, self.device))
        running, seen = torch.arange(self.count), []

        def act(observations: Tensor, ids: Tensor) -> Tensor:
            nonlocal running
            if len(ids) < len(running):
                player.keep(torch.searchsorted(running, ids).to(self.device))
            running = ids
            seen.append(observations.numpy().copy())
            return player.act({"observation": observations.to(self.device)})

        records = [(ids, actions, *outcome) for ids, actions, outcome in run_to_the_end(self.env, act, first)]
        owners, *columns = map(np.concatenate, (*zip(*records, strict=True), seen))
        order = owners.argsort(kind="stable")
        actions, after, rewards, terminated, truncated, before = (each[order] for each in columns)
        outcome = {
            "reward": rewards.astype(np.float32),
            "done": terminated | truncated,
            "terminated": terminated,
        }
        following = {"observation": after} | {key: each[:, None] for key, each in outcome.items()}
        return TensorDict(
            {"observation": before, "action": actions, "next": following}, len(order), self.device
        )
