"""The same update by each route: in the harness, in a user's loop, and as plain PyTorch."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.objectives import SoftUpdate

from offpath import BCQLoss, DiscreteBCQLoss
from offpath_bench.matrix.file import Matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.run import Run
from offpath_bench.speed.plain_bcq import TARGET_RATE, PlainBCQ, PlainDiscreteBCQ
from offpath_bench.speed.plain_pcl import PlainPCL
from offpath_bench.speed.timing import Work
from offpath_bench.tasks.envs import pcl_paper_env, task_specs
from offpath_bench.tasks.steps import episode_lengths
from offpath_bench.training.collected_episodes import CollectedEpisodes
from offpath_bench.training.team import Team

BASELINE, HARNESS, USER, TOGETHER = "plain PyTorch", "harness", "user's loop", "harness, five seeds, each"
PATHS = "harness, all but the networks"
SEEDS_TOGETHER = 5
DATASET_STEPS = 10_000
# More than any benchmark takes, so that no run ends meanwhile.
UPDATES = 10**9


@dataclass(frozen=True)
class Contest:
    run: Run
    works: dict[str, Work]
    # The harness's loss, its plain counterpart, and their data: for the test that they agree.
    loss: torch.nn.Module
    plain: torch.nn.Module
    steps: TensorDictBase


def planned(algorithm: str, task: str, regime: str, options: dict[str, Any], **settings: Any) -> list[Run]:
    axes = {"algorithms": [algorithm], "tasks": [task], "regimes": [regime]}
    grid = {
        **axes,
        "options": {algorithm: options},
        "updates": UPDATES,
        "dataset_steps": DATASET_STEPS,
        **settings,
    }
    return plan_runs(
        Matrix.model_validate({"name": "speed", "seeds": [*range(SEEDS_TOGETHER)], "grid": [grid]})
    )


def contest(algorithm: str, options: dict[str, Any], device: torch.device) -> Contest:
    return (_on_episodes if algorithm.endswith("pcl") else _on_transitions)(algorithm, options, device)


def _on_transitions(algorithm: str, options: dict[str, Any], device: torch.device) -> Contest:
    continuous = algorithm == "bcq"
    runs = planned(algorithm, "Hopper-v5" if continuous else "CartPole-v1", "random", options)
    run, hidden, batch_size = runs[0], *(runs[0].cell.options[key] for key in ("hidden", "batch_size"))
    assert isinstance(run.cell.dataset, DatasetRecipe)
    ensure_dataset(run.cell.dataset, lambda share: None, checkpoint_seconds=UPDATES)
    alone, together = Team(runs[:1], device), Team(runs, device)
    assert alone.data is not None
    steps = alone.data.steps.select("observation", "action", "next")
    after = steps["next"]
    data = (
        steps["observation"],
        steps["action"],
        after["reward"],
        after["observation"],
        1.0 * ~after["terminated"],
    )
    plain = (PlainBCQ if continuous else PlainDiscreteBCQ)(data, batch_size, hidden)
    loss = (BCQLoss if continuous else DiscreteBCQLoss).from_specs(*task_specs(run.task), hidden=hidden)
    works = {
        BASELINE: plain.update,
        USER: _users_loop(loss.to(device), steps, batch_size),
        HARNESS: alone.iterate,
        TOGETHER: together.iterate,
    }
    return Contest(run, works, alone.learners[0].agent.loss, plain, steps)


def _users_loop(loss: BCQLoss | DiscreteBCQLoss, steps: TensorDictBase, batch_size: int) -> Work:
    storage = LazyTensorStorage(len(steps), device=steps.device)
    buffer = TensorDictReplayBuffer(storage=storage, batch_size=batch_size)
    buffer.extend(steps)
    optimizer, updater = torch.optim.Adam(loss.parameters(), fused=True), SoftUpdate(loss, tau=TARGET_RATE)

    def update() -> None:
        out = loss(buffer.sample())
        optimizer.zero_grad()
        torch.autograd.backward([term for name, term in out.items() if name.startswith("loss")])
        optimizer.step()
        updater.step()

    return update


def _on_episodes(algorithm: str, options: dict[str, Any], device: torch.device) -> Contest:
    """Replayed episodes of Copy as they are once it is solved: 30 to 32 steps each."""
    run = planned(algorithm, "Copy", "online", options | {"front_padding": False})[0]
    team, count, (units,) = Team([run], device), run.cell.options["batch_size"], run.cell.options["hidden"]
    source, loss = team.learners[0].source, team.learners[0].agent.loss
    assert isinstance(source, CollectedEpisodes) and source.buffer is not None
    buffer, env = source.buffer, pcl_paper_env(run.task, level=30, batch_size=count, device=device)
    buffer.extend(env.rollout(run.task.time_limit, env.solve, break_when_all_done=True).select(*source.kept))
    steps = buffer[torch.arange(count)]

    def padded(column: Tensor) -> Tensor:
        return torch.nn.utils.rnn.pad_sequence(list(column.split(episode_lengths(steps).tolist())), True)

    observed, actions = task_specs(run.task)
    reward, symbols = steps["next", "reward"][:, 0], torch.stack([steps[key] for key in observed], -1)
    data = [padded(each) for each in (symbols, steps["action"], reward, torch.ones_like(reward))]
    classes = [spec.space.n for spec in observed.values()]
    plain = PlainPCL(data, classes, actions.space.n, count, units, unified=algorithm == "unified_pcl")
    works = {
        BASELINE: plain.update,
        HARNESS: lambda: team.stepper.step([buffer.sample()], 1),
        PATHS: _without_networks(Team([run], device).learners[0].agent.loss, steps),
    }
    return Contest(run, works, loss, plain, steps)


def _without_networks(loss: Any, steps: TensorDictBase) -> Work:
    """Boundaries, path sums and metrics, forwards and backwards, from outputs that are given."""
    outputs = torch.randn(3, len(steps), device=steps.device, requires_grad=True)
    loss._evaluate = lambda paths: outputs.unbind()

    def work() -> None:
        out = loss(steps)
        (out["loss_actor"] + out["loss_value"]).backward()

    return work
