"""From runs to the objects that `fit` is handed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from offpath_bench.algorithms.agent import Agent
from offpath_bench.algorithms.blueprint import StandardizedPolicy
from offpath_bench.algorithms.registry import ALGORITHMS, find_algorithm
from offpath_bench.data.dataset import Dataset
from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.tensors import as_tensordict
from offpath_bench.data.seeing import as_tensors
from offpath_bench.data.statistics import Statistics
from offpath_bench.data.store import read_dataset
from offpath_bench.evaluation.curve import Record
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.regimes.demonstrations import demonstrations
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.learned import Learned
from offpath_bench.runs.load import blueprint_of
from offpath_bench.runs.run import Cell, Run
from offpath_bench.runs.weights import take_over
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import Task
from offpath_bench.tasks.envs import space_specs
from offpath_bench.training.collected_episodes import CollectedEpisodes
from offpath_bench.training.collected_steps import CollectedSegments, CollectedSteps
from offpath_bench.training.fine_tuning import OldAndNewSteps
from offpath_bench.training.source import Source
from offpath_bench.training.stored_steps import StoredSteps


@dataclass(frozen=True)
class Assembly:
    agent: Agent
    source: Source
    record: Record
    dataset: Dataset | None = None


def assemble(
    runs: Sequence[Run],
    device: torch.device,
    known: Mapping[LogsRecipe, Steps] | None = None,
    start: Learned | None = None,
) -> list[Assembly]:
    """Each dataset is loaded once, unless it is `known`. One that is made must be in the cache already."""
    recipes = dict.fromkeys(run.cell.dataset for run in runs)
    datasets = {recipe: load_dataset(recipe, known).checked_on(device) for recipe in recipes if recipe}
    return [
        _offline(run, datasets[run.cell.dataset], device, start) if run.cell.dataset else _online(run, device)
        for run in runs
    ]


def load_dataset(
    recipe: DatasetRecipe | LogsRecipe, known: Mapping[LogsRecipe, Steps] | None = None
) -> Dataset:
    if isinstance(recipe, DatasetRecipe):
        return read_dataset(recipe.folder)
    record = {"sha256": recipe.sha256, "mean_return": recipe.mean_return if recipe.has_reward else None}
    specs = space_specs(recipe.spaces, masked=bool(recipe.mask_names))
    steps = known[recipe] if known else recipe.read()
    return Dataset(as_tensordict(steps), *specs, record, as_tensors(steps.images))


def return_range_of(cell: Cell, task: Task, dataset: Callable[[], Dataset]) -> float | None:
    """What the run's builder is given. `dataset` is called only if the range is that of its own data."""
    if cell.start:
        return cell.first_return_range
    known = ALGORITHMS.get(cell.algorithm)
    is_unused = known and known.uses_return_range and not known.uses_return_range(task)
    # A reward unit has set the rewards' scale already.
    if is_unused or cell.reward_unit != 1 or REGIMES[cell.regime].growing:
        return None
    return dataset().return_range


def _offline(run: Run, dataset: Dataset, device: torch.device, start: Learned | None) -> Assembly:
    # Statistics of a growing dataset would tell the learner of steps that it has not seen yet.
    blueprint, options, growing = (
        blueprint_of(run, run.task),
        run.cell.options,
        REGIMES[run.cell.regime].growing,
    )
    agent, policy = blueprint.build(run.seed, device, return_range_of(run.cell, run.task, lambda: dataset))
    statistics = None
    if run.cell.start:
        assert start is not None and isinstance(policy, StandardizedPolicy)
        take_over(start, agent, policy)
        statistics = Statistics(policy.mean, policy.std)
    elif isinstance(policy, StandardizedPolicy) and options["standardize_observations"] and not growing:
        policy.adopt(statistics := dataset.statistics)
    stored = StoredSteps(
        dataset.in_units_of(run.cell.reward_unit),
        agent,
        run.training_seed,
        options["batch_size"],
        path_length=None if run.task.from_pcl_paper else options.get("path_length"),
        growth=run.cell.updates if growing else 1,
        statistics=statistics,
    )
    source: Source = stored
    if run.cell.online_steps:
        assert isinstance(policy, StandardizedPolicy) and isinstance(run.cell.dataset, LogsRecipe)
        # A negative scale turned a cost into a reward, which the task's is already.
        source = OldAndNewSteps(
            blueprint, agent, policy, stored, abs(run.cell.dataset.reward_scale) / run.cell.reward_unit
        )
    return Assembly(agent, source, Record(blueprint, run.seed, policy), dataset)


def _online(run: Run, device: torch.device) -> Assembly:
    blueprint, replay = blueprint_of(run, run.task), find_algorithm(run.cell.algorithm).replay
    (agent, policy), count = blueprint.build(run.seed, device), REGIMES[run.cell.regime].demonstrations
    source: Source
    if replay == "recent":
        source = CollectedSegments(blueprint, agent, run.seed, device)
    elif agent.samples == "paths":
        shown = list(demonstrations(run.task, run.cell.demonstrator, run.seed, count))
        source = CollectedEpisodes(blueprint, agent, run.seed, device, replay, shown)
    elif count:
        raise UserError(f'{run.cell.regime} needs an agent with samples="paths", which replays episodes')
    else:
        source = CollectedSteps(blueprint, agent, run.seed, device, prioritized=replay == "errors")
    return Assembly(agent, source, Record(blueprint, run.seed, policy))
