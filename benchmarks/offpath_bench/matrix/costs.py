"""Rough times of runs and datasets: to order them, to split them and to say how long is left."""

from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from offpath_bench.algorithms.registry import ALGORITHMS, find_algorithm
from offpath_bench.regimes.recipe import DatasetRecipe
from offpath_bench.runs.run import Run
from offpath_bench.support.files import cache_folder, read_json, write_json

FORMAT_VERSION = 1
# Simulation runs on a CPU, whatever the device.
STEP_SECONDS = 2e-4
COLLECTED_STEP_SECONDS = 1e-3
FQE_SECONDS = 2e-3
# The steps of an episode over a whole training, most of which is spent on short ones.
EPISODE_STEPS = 20
# One that BCQ's own sizes come to, with a VAE of 750-750 and other networks of 400-300.
BCQ_PAPER_HIDDEN = [500, 500]
# A block of batches, while it is being stacked and the last is still held.
BLOCK_BYTES = 32e6


@dataclass(frozen=True)
class Line:
    """An update's seconds, as a fixed part and a part for each unit of `size`."""

    fixed: float
    slope: float

    @classmethod
    def through(cls, small: tuple[float, float], large: tuple[float, float]) -> Self:
        slope = max((large[1] - small[1]) / (large[0] - small[0]), 0)
        return cls(max(small[1] - slope * small[0], 0), slope)


@dataclass(frozen=True)
class Speeds:
    """Of BCQ, which stands for all that learn from rows, and of PCL, for all that learn from episodes."""

    device: str
    rows: Line
    episodes: Line

    def save(self) -> None:
        write_json(_path(), asdict(self), FORMAT_VERSION)

    @classmethod
    def measured(cls) -> Self | None:
        if not _path().exists():
            return None
        content = read_json(_path(), FORMAT_VERSION)
        return cls(content["device"], Line(**content["rows"]), Line(**content["episodes"]))


# Shards are cut by these, and never by measured ones, which differ from machine to machine.
TYPICAL = Speeds("cpu", rows=Line(3e-3, 1e-9), episodes=Line(2e-2, 4e-8))


def size(options: dict[str, Any]) -> float:
    """The batch size times the weights of the hidden layers. A single layer counts as a square."""
    hidden = options["hidden"] or BCQ_PAPER_HIDDEN
    return options["batch_size"] * (sum(a * b for a, b in pairwise(hidden)) or hidden[0] ** 2)


def member_bytes(options: dict[str, Any]) -> float:
    """A generous bound on a member's memory: eight networks, their copies and their outputs."""
    hidden = options["hidden"] or BCQ_PAPER_HIDDEN
    rows = options["batch_size"] * max(options.get("num_candidates", 1), 4 * options.get("path_length", 0))
    return BLOCK_BYTES + 4 * 8 * (6 * size(options) / options["batch_size"] + 2 * rows * sum(hidden))


def run_seconds(run: Run, speeds: Speeds = TYPICAL) -> float:
    if run.skip_reason:
        return 0.0
    cell, task, algorithm = run.cell, run.task, find_algorithm(run.cell.algorithm)
    if task.from_pcl_paper or (algorithm.samples_episodes and not cell.dataset):
        update = _seconds(speeds.episodes, cell.options) + EPISODE_STEPS * COLLECTED_STEP_SECONDS
    else:
        update = algorithm.update_cost * _seconds(speeds.rows, cell.options)
        update += 0 if cell.dataset else COLLECTED_STEP_SECONDS
    steps = task.time_limit * (1 if task.from_pcl_paper else cell.evaluation_episodes / 2)
    steps += 0 if task.from_pcl_paper else cell.value_pairs * cell.value_steps / 2
    measuring = min(cell.evaluations, cell.updates) * steps * STEP_SECONDS * task.has_simulator
    return cell.updates * update + measuring + (cell.fqe["updates"] * FQE_SECONDS if cell.fqe else 0)


def dataset_seconds(recipe: DatasetRecipe, speeds: Speeds = TYPICAL) -> float:
    if recipe.behaviour is None:
        return recipe.steps * STEP_SECONDS
    rows = (speeds if speeds.device == "cpu" else TYPICAL).rows
    update = ALGORITHMS["ddpg"].update_cost * _seconds(rows, recipe.behaviour["options"])
    return recipe.steps * (COLLECTED_STEP_SECONDS + update)


def _seconds(line: Line, options: dict[str, Any]) -> float:
    return line.fixed + line.slope * size(options)


def _path() -> Path:
    return cache_folder() / "speed.json"
