"""The same work by each route: in the harness, in a user's loop, and as plain PyTorch.

Each function is handed a stack, which ends what it starts.
"""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.objectives import SoftUpdate

from offpath import BCQLoss, DiscreteBCQLoss
from offpath_bench.evaluation.curve import Curve
from offpath_bench.matrix.file import Matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.assembly import Assembly, assemble
from offpath_bench.runs.run import Run
from offpath_bench.speed.paced import UPDATES, paced
from offpath_bench.speed.plain_bcq import TARGET_RATE, PlainBCQ, PlainDiscreteBCQ
from offpath_bench.speed.plain_pcl import PlainOnlinePCL, PlainPCL
from offpath_bench.speed.timing import Work, repeated
from offpath_bench.support.devices import cores
from offpath_bench.tasks.envs import pcl_paper_env, task_specs
from offpath_bench.tasks.states import STATE_KEY
from offpath_bench.tasks.steps import episode_lengths
from offpath_bench.training.collected_episodes import CollectedEpisodes
from offpath_bench.training.method import Compile
from offpath_bench.training.update import Alone, update

BASELINE, HARNESS, USER = "plain PyTorch", "harness", "user's loop"
UNCOMPILED = "harness, not compiled"
DATASET_STEPS = 10_000
# Where a curriculum starts.
LEVEL = 2

Options = dict[str, Any]


@dataclass
class Contest:
    options: Options
    works: dict[str, Work]
    # The routes whose time is shared by several runs.
    members: dict[str, int] = field(default_factory=dict)
    # The harness's loss, its plain counterpart, and their data: for the test that they agree.
    loss: Any = None
    plain: Any = None
    steps: Any = None


def planned(
    algorithm: str, task: str, regime: str, options: Options, seeds: int = 1, **settings: Any
) -> list[Run]:
    axes = {"algorithms": [algorithm], "tasks": [task], "regimes": [regime], "options": {algorithm: options}}
    grid = {**axes, "updates": UPDATES, "dataset_steps": DATASET_STEPS, **settings}
    runs = plan_runs(Matrix.model_validate({"name": "speed", "seeds": [*range(seeds)], "grid": [grid]}))
    if isinstance(recipe := runs[0].cell.dataset, DatasetRecipe):
        ensure_dataset(recipe, lambda share: None, checkpoint_seconds=UPDATES)
    return runs


def on_transitions(
    algorithm: str, options: Options, seeds: int, compile: Compile, device: torch.device, stack: ExitStack
) -> Contest:
    continuous = algorithm == "bcq"
    runs = planned(algorithm, "Hopper-v5" if continuous else "CartPole-v1", "random", options, seeds)
    (alone,), options = assemble(runs[:1], device), runs[0].cell.options
    assert alone.dataset is not None
    steps = alone.dataset.steps.select("observation", "action", "next")
    after = steps["next"]
    data = (
        steps["observation"],
        steps["action"],
        after["reward"],
        after["observation"],
        1.0 * ~after["terminated"],
    )
    plain = (PlainBCQ if continuous else PlainDiscreteBCQ)(data, options["batch_size"], options["hidden"])
    kind = BCQLoss if continuous else DiscreteBCQLoss
    loss = kind.from_specs(*task_specs(runs[0].task), hidden=options["hidden"]).to(device)
    works = {BASELINE: repeated(plain.update), USER: _users_loop(loss, steps, options["batch_size"])}
    works[HARNESS] = stack.enter_context(paced([alone], compile))
    if compile != "off":
        works[UNCOMPILED] = stack.enter_context(paced(assemble(runs[:1], device), "off"))
    together = f"harness, {'five' if seeds == 5 else seeds} seeds, each"
    if seeds > 1:
        works[together] = stack.enter_context(paced(assemble(runs, device), compile))
    return Contest(options, works, {together: seeds}, alone.agent.loss, plain, steps)


def _users_loop(loss: BCQLoss | DiscreteBCQLoss, steps: TensorDictBase, batch_size: int) -> Work:
    storage = LazyTensorStorage(len(steps), device=steps.device)
    buffer = TensorDictReplayBuffer(storage=storage, batch_size=batch_size)
    buffer.extend(steps)
    optimizer, updater = torch.optim.Adam(loss.parameters(), fused=True), SoftUpdate(loss, tau=TARGET_RATE)

    def step() -> None:
        out = loss(buffer.sample())
        optimizer.zero_grad()
        torch.autograd.backward([term for name, term in out.items() if name.startswith("loss")])
        optimizer.step()
        updater.step()

    return repeated(step)


def on_episodes(algorithm: str, options: Options, device: torch.device, stack: ExitStack) -> Contest:
    """An update on replayed episodes of Copy as they are once it is solved: 30 to 32 steps each."""
    (run,) = planned(algorithm, "Copy", "online", options | {"front_padding": False})
    (parts,), count, (units,) = (
        assemble([run], device),
        run.cell.options["batch_size"],
        run.cell.options["hidden"],
    )
    source = parts.source
    assert isinstance(source, CollectedEpisodes) and source.buffer is not None
    stack.callback(source.close)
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
        BASELINE: repeated(plain.update),
        HARNESS: repeated(lambda: update(Alone(parts.agent), buffer.sample())),
    }
    return Contest(run.cell.options, works, {}, parts.agent.loss, plain, steps)


def whole_iteration(options: Options, device: torch.device, stack: ExitStack) -> Contest:
    """Of PCL on Reverse. The learning rate is too small to change the episodes' lengths meanwhile."""
    (run,) = planned("pcl", "Reverse", "online", options | {"learning_rate": 1e-12, "front_padding": False})
    options = run.cell.options
    sizes = options["batch_size"], options["hidden"][0], options["replay_episodes"]
    plain = PlainOnlinePCL(LEVEL, *sizes, unified=False, device=device)
    plain.optimizer.param_groups[0]["lr"] = options["learning_rate"]
    harness = stack.enter_context(paced(assemble([run], device), "off"))
    return Contest(options, {BASELINE: repeated(plain.iterate), HARNESS: harness})


def evaluation(
    options: Options, seeds: int, measurement: Options, device: torch.device, stack: ExitStack
) -> Contest:
    """One point of BCQ's curve on HalfCheetah, whose episodes are equally long under any policy."""
    runs = planned("bcq", "HalfCheetah-v5", "random", options, seeds, **measurement)
    members, threads = assemble(runs, device), cores() if device.type == "cuda" else 1
    curve = Curve(
        [each.record for each in members],
        runs[0].cell.measurement,
        device,
        lambda share: None,
        threads=threads,
    )
    snapshots = {index: _snapshot(each, runs[0].cell.value_pairs) for index, each in enumerate(members)}
    return Contest(runs[0].cell.options, {HARNESS: repeated(lambda: curve.measure(snapshots))})


def _snapshot(member: Assembly, pairs: int) -> dict[str, Any]:
    assert member.dataset is not None
    starts = member.dataset.steps[:pairs].select(STATE_KEY, "action").cpu().to_dict() if pairs else None
    return {"point": {}, "weights": member.record.policy.state_dict(), "pairs": starts}
