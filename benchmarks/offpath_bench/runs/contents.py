"""All of a finished run, in memory, and its way to and from a folder."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from tensordict.nn import TensorDictModuleBase

from offpath_bench.algorithms.blueprint import Blueprint, Builder
from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.evaluation.curve import Point
from offpath_bench.runs.folder import Result, RunFolder
from offpath_bench.runs.learned import Learned
from offpath_bench.runs.load import blueprint_of, loadable_run, policy_with
from offpath_bench.runs.run import Run, with_masks_of
from offpath_bench.support.errors import UserError
from offpath_bench.support.ownership import locked
from offpath_bench.tasks.catalog import Task


@dataclass(kw_only=True, eq=False, repr=False)
class Contents(Learned):
    run: Run
    # What the policy fits, with its masks. That of a loaded run has no simulator.
    task: Task
    result: Result
    curve: list[Point]
    device: torch.device
    # Of a user's algorithm.
    builder: Builder | None = None
    behaviour_curve: list[Point] = field(default_factory=list)
    # Without these, `steps` reads them.
    known_steps: Steps | None = None

    @classmethod
    def load(cls, path: Path, device: str | torch.device = "cpu", builder: Builder | None = None) -> Self:
        folder = RunFolder(path.resolve())
        run, result = loadable_run(RunFolder(path), builder), folder.result()
        assert result is not None
        return cls(
            **vars(Learned.read(folder)),
            run=folder.stored_run(),
            task=with_masks_of(run.cell.dataset, folder.stored_task()),
            result=result,
            curve=folder.curve(),
            device=torch.device(device),
            builder=builder,
        )

    @cached_property
    def policy(self) -> TensorDictModuleBase:
        """As `load_policy` gives it."""
        return policy_with(self.policy_weights, self.blueprint, self.device, self.builder)

    @property
    def blueprint(self) -> Blueprint:
        return blueprint_of(self.run, self.task)

    @property
    def recipe(self) -> LogsRecipe:
        if not isinstance(self.run.cell.dataset, LogsRecipe):
            raise UserError(
                f"{self.run.label} was not trained on logs, so it has no columns; use load_policy"
            )
        return self.run.cell.dataset

    def steps(self) -> Steps:
        """The logs that it was trained on."""
        if self.known_steps is None:
            # Reading the source again would import the module that a stored name gives.
            if ":" in self.recipe.task and not self.recipe.copy:
                raise UserError(f"the data of {self.run.label} is not at hand, since a matrix keeps no copy")
            self.known_steps = self.recipe.read()
        return self.known_steps

    def save(self, path: Path) -> None:
        """As the folder of `offpath train`."""
        folder, steps = RunFolder(path.resolve()), self.steps()
        RunFolder(path).require_free_for(self.run)
        with locked(path):
            if folder.has_policy() and Learned.read(folder).weights_id != self.weights_id:
                raise UserError(
                    f"{path} holds a run with these settings and other weights; choose another folder"
                )
            folder.start_with_data(replace(self.run, alone=True), steps, self.task)
            self.finish_in(folder)

    def finish_in(self, folder: RunFolder) -> None:
        """Add the outcome to a folder that has the settings."""
        if self.result.status == "failed":
            assert self.result.reason is not None
            folder.fail(self.result.reason, self.result.reason)
            return
        self.write_arrays(folder)
        folder.write_curve(self.curve)
        if self.behaviour_curve:
            folder.write_curve(self.behaviour_curve, "behaviour.csv")
        folder.finish(self.result)
