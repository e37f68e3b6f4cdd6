"""One agent in a training, its source, and whether it has stayed finite."""

from dataclasses import dataclass, field
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath.data import check_losses
from offpath_bench.algorithms.agent import Agent
from offpath_bench.support.streams import greedy
from offpath_bench.training.source import Source
from offpath_bench.training.update import Terms

PROBED_ROWS = 16


@dataclass(eq=False)
class Member:
    agent: Agent
    source: Source
    # How it diverged, if it did. Its policy then ends with the weights of the last check that it passed.
    problem: str | None = None
    _kept: dict[str, Tensor] = field(default_factory=dict, repr=False)
    _kept_updates: int = 0

    def __post_init__(self) -> None:
        self._keep(0)

    def check(self, terms: Terms, batch: TensorDictBase, updates: int) -> None:
        try:
            check_losses(terms)
            if not self.is_finite(batch):
                raise FloatingPointError("not finite: the policy's weights or actions")
            self._keep(updates)
        except FloatingPointError as error:
            self.problem = f"{error} at update {updates}; the policy of update {self._kept_updates} is scored"
            self.restore()

    def is_finite(self, batch: TensorDictBase) -> bool:
        policy = self.agent.policy
        tensors = list(policy.state_dict().values())
        # Weights that are finite but huge can still overflow on the way to an action.
        if {"observation", "pixels"} & {*policy.in_keys} and batch.get(
            "action", torch.tensor(0)
        ).is_floating_point():
            observations = batch.select(*policy.in_keys, strict=False).reshape(-1)[:PROBED_ROWS]
            with torch.no_grad(), greedy(0, batch["action"].device):
                tensors.append(policy(observations)["action"])
        return bool(torch.stack([each.isfinite().all() for each in tensors]).all())

    def restore(self) -> None:
        self.agent.policy.load_state_dict(self._kept)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {
            "problem": self.problem,
            "finite": {"weights": self._kept, "updates": self._kept_updates},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.problem, kept = state["problem"], state["finite"]
        self._kept, self._kept_updates = kept["weights"], kept["updates"]

    def _keep(self, updates: int) -> None:
        self._kept = {name: weight.clone() for name, weight in self.agent.policy.state_dict().items()}
        self._kept_updates = updates

    def _parts(self) -> dict[str, Any]:
        # The source comes first, since it calls `on_episodes`, which may change the loss.
        names = ("loss", "policy", "optimizer", "scheduler", "target_updater")
        parts = {"source": self.source} | {name: getattr(self.agent, name) for name in names}
        return {name: part for name, part in parts.items() if part is not None}
