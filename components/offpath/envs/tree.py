"""The PCL paper's planning task."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite

from offpath._settings import checked
from offpath.envs.base import State, TensorEnv

MAX_DEPTH = 24


class SyntheticTree(TensorEnv):
    """Walk from the root of a binary tree to a leaf, earning each edge's reward.

    The rewards are drawn from U[-1, 1] and multiplied so that the best walk earns `depth`. "observation"
    is the node: the root is 0, and action a leads from node i to node 2i + 1 + a.

    Args:
        batch_size: the number of envs, or their shape. They share one tree.
        depth: the steps of an episode; at most 24.
        tree_seed: decides the rewards. `set_seed` changes nothing, since a walk involves no chance.

    Examples:
        >>> env = SyntheticTree(depth=5)
        >>> round(env.rollout(5, env.solve)["next", "reward"].sum().item(), 4)
        5.0
    """

    # Of the edge into each node.
    rewards: Tensor
    # At each node that is no leaf.
    best_actions: Tensor

    def __init__(
        self,
        batch_size: int | Sequence[int] = (),
        *,
        depth: int = 20,
        tree_seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(batch_size, device)
        in_range = (f"a whole number from 1 to {MAX_DEPTH}", lambda x: x in range(1, MAX_DEPTH + 1))
        rewards, best_actions = _draw_tree(int(checked("depth", depth, in_range)), tree_seed)
        self.register_buffer("rewards", rewards.to(self.device))
        self.register_buffer("best_actions", best_actions.to(self.device))
        self.observation_spec = Composite(
            observation=Categorical(len(rewards), self.batch_size), shape=self.batch_size
        )
        self.action_spec = Categorical(2, self.batch_size)
        self._episodes = self._draw_episodes()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # As version 0.1 pickled it.
        if (node := self.__dict__.pop("_nodes", None)) is not None:
            self._episodes = {"node": node, "done": node >= len(self.best_actions)}

    def solve(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The best policy."""
        return tensordict.set("action", self._solution({"node": tensordict["observation"]}))

    def _set_seed(self, seed: int | None) -> None:
        pass

    def _draw_episodes(self) -> State:
        root = torch.zeros(self.batch_size.numel(), dtype=torch.long, device=self.device)
        return {"node": root, "done": root.bool()}

    def _advance(self, state: State, action: Tensor) -> tuple[State, Tensor]:
        # A leaf has no edge to look up.
        node = (2 * state["node"] + 1 + action).clamp(max=len(self.rewards) - 1)
        return {"node": node, "done": node >= len(self.best_actions)}, self.rewards[node]

    def _observe(self, state: State) -> dict[str, Tensor]:
        return {"observation": state["node"]}

    def _solution(self, state: State) -> Tensor:
        return self.best_actions[state["node"].clamp(max=len(self.best_actions) - 1)].long()


def _draw_tree(depth: int, seed: int) -> tuple[Tensor, Tensor]:
    """On the CPU, so that a seed gives the same tree on every device."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        rewards = 2 * torch.rand(2 ** (depth + 1) - 1, generator=generator) - 1
        best, choices = torch.zeros(2**depth), []
        for level in range(depth, 0, -1):
            best, choice = (best + rewards[2**level - 1 : 2 ** (level + 1) - 1]).view(-1, 2).max(-1)
            choices.append(choice.bool())
        # In a shallow tree every walk may lose, and no positive factor would mend that.
        if best > 0:
            return rewards * (depth / best), torch.cat(choices[::-1])
