"""One whole episode in each env of a batch, with no work for the envs that have ended."""

from collections.abc import Callable
from typing import TypeVar

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from offpath.envs.base import State, TensorEnv

Key = TypeVar("Key")
Policy = Callable[[TensorDictBase], TensorDictBase]


class Player:
    """A policy on episodes that run side by side. `first` is what a reset gave, such as recurrent states.

    As in TorchRL's `step_mdp`, the policy finds again all that it wrote, with "next" moved to the root.
    """

    def __init__(self, policy: Policy, first: TensorDictBase) -> None:
        self.policy, self.device = policy, first.device
        self.is_init = torch.ones(len(first), 1, dtype=torch.bool, device=first.device)
        self.memory: dict[NestedKey, Tensor] = dict(first.items(True, True))

    def act(self, observations: dict[str, Tensor]) -> Tensor:
        inputs = self.memory | observations | {"is_init": self.is_init}
        rows = TensorDict(inputs, self.is_init.shape[:1], self.device)
        rows.update(self.policy(rows))
        self.memory = dict(rows.exclude("next", "action", "is_init", *observations).items(True, True))
        if (following := rows.get("next", None)) is not None:
            self.memory.update(following.items(True, True))
        self.is_init = torch.zeros_like(self.is_init)
        # A copy, since the action is kept and a policy may use its output again.
        return rows.get("action").clone()

    def keep(self, rows: Tensor) -> None:
        """Go on with these of the episodes."""
        self.memory, self.is_init = _rows(self.memory, rows), self.is_init[: len(rows)]


@torch.no_grad()
def play_episodes(env: EnvBase, policy: Policy | None) -> TensorDictBase:
    """The real steps of `rollout(break_when_all_done=True)`, an episode after another in the envs' order.

    `env` is a `TensorEnv` with one batch dimension. Its transforms act on the reset alone, as primers do.
    With no `policy`, the task's solver plays. The curriculum has counted the episodes when this returns.
    """
    rules: TensorEnv = getattr(env, "base_env", env)
    first = env.reset()
    player = None if policy is None else Player(policy, first)
    everyone = torch.arange(len(first), device=env.device)
    state, seen, running = rules._episodes, rules._observe(rules._episodes), everyone
    steps: list[dict[NestedKey, Tensor]] = []
    changed: list[State] = []
    owners: list[Tensor] = []
    while len(running):
        action = rules._solution(state) if player is None else player.act(seen).reshape(-1)
        changes, reward = rules._advance(state, action)
        state = state | changes
        after = rules._observe(state)
        outcome = {**after, "reward": reward, "done": state["done"]}
        steps.append({**seen, "action": action, **{("next", key): each for key, each in outcome.items()}})
        changed.append(changes)
        owners.append(running)
        seen = after
        # The step's one read from the device.
        kept = (~state["done"]).nonzero().squeeze(-1)
        if len(kept) < len(running):
            running, state, seen = running[kept], _rows(state, kept), _rows(seen, kept)
            if player is not None:
                player.keep(kept)

    owner, order = torch.cat(owners).sort(stable=True)
    last = order[torch.searchsorted(owner, everyone, right=True) - 1]
    rules._leave(rules._episodes | _rows(_joined(changed), last), torch.ones_like(rules._episodes["done"]))
    rows = _rows(_joined(steps), order)
    rows |= {key: rows[key].unsqueeze(-1) for key in (("next", "reward"), ("next", "done"))}
    rows["next", "terminated"] = rows["next", "done"].clone()
    return TensorDict(rows, order.shape, env.device)


def _rows(entries: dict[Key, Tensor], index: Tensor) -> dict[Key, Tensor]:
    return {key: value.index_select(0, index) for key, value in entries.items()}


def _joined(parts: list[dict[Key, Tensor]]) -> dict[Key, Tensor]:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
