"""All of a finished run, in memory, and its way to and from a folder."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from offpath_bench.algorithms.blueprint import Blueprint, Builder
from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.images import Images
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.seeing import in_parts
from offpath_bench.evaluation.curve import Point
from offpath_bench.evaluation.seen import Seen, with_seen
from offpath_bench.runs.folder import Result, RunFolder
from offpath_bench.runs.learned import Arrays, Learned
from offpath_bench.runs.load import blueprint_of, loadable_run, policy_with
from offpath_bench.runs.run import Run, with_masks_of
from offpath_bench.runs.weights import take_over
from offpath_bench.support.devices import loading_device
from offpath_bench.support.errors import UserError
from offpath_bench.support.notices import notify
from offpath_bench.support.ownership import locked
from offpath_bench.support.streams import greedy
from offpath_bench.tasks.catalog import Task

# BCQ holds several candidates for each row.
ROWS_AT_ONCE = 4096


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
        try:
            curve = folder.curve()
        except UserError:
            # The policy does not need it.
            curve = []
            notify(f"{path / 'curve.csv'} is damaged, so the run has no curve")
        return cls(
            **vars(Learned.read(folder)),
            run=folder.stored_run(),
            task=with_masks_of(run.cell.dataset, folder.stored_task()),
            result=result,
            curve=curve,
            device=loading_device(device),
            builder=builder,
        )

    @cached_property
    def policy(self) -> TensorDictModuleBase:
        """As `load_policy` gives it."""
        return policy_with(self.policy_weights, self.blueprint, self.device, self.builder)

    @cached_property
    def critic(self) -> Callable[[TensorDictBase], Tensor] | None:
        """Q of each row's raw observation and action. None if the algorithm has none, or it was not kept."""
        if not self.agent_weights:
            return None
        agent, policy = self.blueprint.build(0, self.device, builder=self.builder)
        if (critic := agent.critic) is None:
            return None
        take_over(self, agent, policy)
        return lambda rows: critic(rows.copy().set("observation", policy.standardized(rows["observation"])))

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

    @torch.no_grad()
    def actions(self, request: Arrays, images: Images, seed: int = 0) -> np.ndarray:
        """The policy's, for encoded observations, masks and images as `read_request` gives them."""
        policy = self.policy
        with greedy(seed, self.device):
            return torch.cat([policy(part)["action"].cpu() for part in self._parts(request, images)]).numpy()

    @torch.no_grad()
    def values(self, request: Arrays, images: Images, actions: np.ndarray) -> np.ndarray:
        """The critic's, or NaN without one."""
        if (critic := self.critic) is None:
            return np.full(len(actions), np.nan, np.float32)
        parts = self._parts(request | {"action": actions}, images)
        with greedy(0, self.device):
            values = torch.cat([critic(part).reshape(len(part)).cpu() for part in parts])
        return values.numpy() * self.run.cell.reward_unit

    def _parts(self, arrays: Arrays, images: Images) -> Iterator[TensorDictBase]:
        rows = TensorDict(arrays, len(arrays["observation"]), device=self.device)
        return in_parts(rows, images, ROWS_AT_ONCE)

    def steps(self) -> Steps:
        """The logs that it was trained on."""
        if self.known_steps is None:
            # Reading the source again would import the module that a stored name gives.
            if ":" in self.recipe.task and not self.recipe.copy:
                raise UserError(f"the data of {self.run.label} is not at hand, since a matrix keeps no copy")
            self.known_steps = self.recipe.read()
        return self.known_steps

    def on_cpu(self) -> Self:
        return self if self.device.type == "cpu" else replace(self, device=torch.device("cpu"))

    def seen(self) -> Seen:
        """The episodes that trained or chose it, or a run that it went on from. Empty if they are gone."""
        # Its steps are then only those that trained it.
        if "held_out" in self.extras:
            return self.extras.get("episodes", {})
        try:
            return self.extras.get("episodes") or with_seen({}, self.steps())
        except (UserError, OSError):
            return {}

    def save(self, path: Path) -> None:
        """As the folder of `offpath train`."""
        folder, steps = RunFolder(path.resolve()), self.steps()
        RunFolder(path).require_free_for(self.run)
        with locked(path):
            if folder.has_policy():
                stored = Learned.read(folder)
                if stored.weights_id != self.weights_id:
                    raise UserError(
                        f"{path} holds a run with these settings and other weights; choose another folder"
                    )
                # Writing starts by deleting the result, so a failure would spoil a finished run.
                with suppress(UserError):
                    if stored.extras_id == self.extras_id:
                        replace(self.recipe, copy=str(folder.data_path)).read()
                        return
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
