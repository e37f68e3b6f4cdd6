"""The expert episodes that `online_demos` keeps in a replay."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import torch
from tensordict import TensorDictBase

from offpath.envs.player import play_episodes
from offpath_bench.regimes.experts.network import planned_expert
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.envs import pcl_paper_env
from offpath_bench.tasks.episodes import play

# Inputs then have 2 to 10 symbols, as in the authors' demonstrations.
DEMONSTRATION_LEVELS = (2, 8)


def demonstrations(task: Task, demonstrator: str | None, seed: int, count: int) -> Iterator[TensorDictBase]:
    """Episodes of the task's scripted solver, or of its trained expert."""
    seed = stream_seed(seed, "demonstrations")
    if demonstrator:
        with closing(play(task, planned_expert(task, demonstrator), seed, count)) as stream:
            yield from islice(stream, count)
        return
    for number, level in enumerate(torch.linspace(*DEMONSTRATION_LEVELS, count).round().int().tolist()):
        env = pcl_paper_env(task, level, batch_size=1)
        env.set_seed(stream_seed(seed, number))
        yield play_episodes(env, policy=None)
