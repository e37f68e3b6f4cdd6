"""The task that a dataset says it comes from. Plain data: nothing that it names is made or imported."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import gymnasium as gym

from offpath_bench.tasks.catalog import Task

# These change neither the observations, as Offpath reads them, nor the rewards.
HARMLESS_WRAPPERS = ("FlattenObservation", "RecordEpisodeStatistics", "RecordVideo")


@dataclass(frozen=True)
class Provenance:
    # Gymnasium's `EnvSpec`s as JSON: of the task that made the data, and of one for scoring, if it differs.
    collected: dict[str, Any] = field(default_factory=dict)
    evaluated: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> Self:
        return cls(**stored or {})

    def mismatches(self, task: Task) -> list[str]:
        spec = self.evaluated or self.collected
        claim = "is meant to be scored in" if self.evaluated else "comes from"
        name = task.name.rpartition(":")[2]
        if not spec:
            return []
        if spec["id"] not in (task.name, name):
            return [f"the data {claim} {spec['id']}, and the task is {task.name}"]
        own = json.loads(json.dumps(gym.registry[name].kwargs, default=str)) if name in gym.registry else {}
        settings = [
            f"{key}={value!r:.60}"
            for key, value in (spec.get("kwargs") or {}).items()
            if key != "render_mode" and (key not in own or own[key] != value)
        ]
        if spec.get("max_episode_steps") not in (None, task.time_limit):
            settings.append(f"max_episode_steps={spec['max_episode_steps']}")
        wrappers = (each["name"] for each in spec.get("additional_wrappers") or ())
        settings += [f"the wrapper {each}" for each in wrappers if each not in HARMLESS_WRAPPERS]
        if not settings:
            return []
        return [
            f"the data {claim} {spec['id']} with {', '.join(settings)}, and the task is made without. "
            "To score the policy alike, register such a task and give --task module:Name-v0"
        ]
