"""Training a selection's candidates."""

from dataclasses import replace
from typing import Any

import torch

from offpath_bench.matrix.jobs import Group, Setup, execute
from offpath_bench.runs.contents import Contents
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.in_memory import train_in_memory
from offpath_bench.runs.run import Run
from offpath_bench.selection.plan import Plan
from offpath_bench.support.errors import UserError
from offpath_bench.support.progress import progress_of
from offpath_bench.training.method import Method

# No population is long enough to repay compiling.
METHOD = Method(compile="off")


def train_here(plan: Plan, device: torch.device) -> list[Contents]:
    """In this process, with no file."""
    trained = []
    for population in plan.populations:
        runs = [each.run for each in population]
        with progress_of(f"training {runs[0].cell.algorithm}") as report:
            trained += train_in_memory(runs, plan.steps("training"), device, report, METHOD)
    return trained


def train_in_workers(plan: Plan, setup: Setup) -> list[Contents]:
    """Those that `setup.out` still lacks."""
    data_path = RunFolder(setup.out).data_path

    def reading_copy(run: Run) -> Run:
        recipe: Any = run.cell.dataset
        return replace(run, cell=replace(run.cell, dataset=replace(recipe, copy=str(data_path))))

    groups = [Group([reading_copy(each.run) for each in population]) for population in plan.populations]
    if unfinished := [group for group in groups if not all(map(setup.is_finished, group.runs))]:
        plan.steps("training").save(data_path)
        execute(unfinished, replace(setup, method=METHOD))
    data_path.unlink(missing_ok=True)
    folders = {each.name: RunFolder.of(each.run, setup.out) for each in plan.candidates}
    for name, folder in folders.items():
        if (result := folder.result()) and result.status == "failed":
            raise UserError(f"training {name} failed: {result.reason}; see {folder.error_path}")
    return [Contents.load(folder.path) for folder in folders.values()]
