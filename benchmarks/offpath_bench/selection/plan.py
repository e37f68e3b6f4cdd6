"""All that is settled before a selection trains."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from offpath_bench.data.logs.dataset import Logs, Steps
from offpath_bench.data.logs.loaded import ReadLogs
from offpath_bench.evaluation.evidence import Evidence
from offpath_bench.evaluation.horizon import Horizon
from offpath_bench.evaluation.settings import Judging
from offpath_bench.runs.judging import NO_REWARD
from offpath_bench.selection.candidates import Candidate, plan_candidates
from offpath_bench.selection.split import PARTS, split_episodes
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import digest


@dataclass(frozen=True, eq=False)
class Plan:
    logs: Logs
    settings: Judging
    # The name of each episode's part.
    split: np.ndarray
    horizons: dict[str, Horizon]
    populations: list[list[Candidate]]

    @classmethod
    def of(cls, read: ReadLogs, settings: Judging, updates: int | None) -> Self:
        """`updates` are each candidate's."""
        logs = read.logs
        if not logs.has_reward:
            raise UserError(f"the logs {NO_REWARD}")
        split, horizons = split_episodes(logs.steps, settings.seed), {}
        for part in PARTS:
            evidence = Evidence(logs.steps.of_episodes(np.flatnonzero(split == part)), logs.spaces.actions)
            try:
                horizons[part] = Horizon(evidence, settings.gamma, settings.horizon)
            except UserError as error:
                raise UserError(f"in the part of the logs for the {part}, {error}") from None
        training = horizons["training"]
        recipe = read.recipe.with_steps(training.evidence.steps)
        return cls(logs, settings, split, horizons, plan_candidates(recipe, training, updates, settings.seed))

    @property
    def candidates(self) -> list[Candidate]:
        return [each for population in self.populations for each in population]

    @property
    def id(self) -> str:
        logs, runs = self.logs, [each.run.id for each in self.candidates]
        names = logs.observation_names, logs.action_names, logs.mask_names
        return digest([logs.steps.sha256, names, self.settings.model_dump(), runs])

    def steps(self, part: str) -> Steps:
        return self.horizons[part].evidence.steps
