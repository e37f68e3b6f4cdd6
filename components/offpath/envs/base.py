"""What the tasks on tensors share."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Unbounded
from torchrl.envs import EnvBase

from offpath._settings import COUNT, checked
from offpath.data.entries import select_rows

# One row for each episode, and always an entry "done". A TensorDict would cost more than the rules do.
State = dict[str, Tensor]


class TensorEnv(EnvBase):
    """A batch of envs of any shape. A subclass gives its rules as functions of any number of episodes."""

    batch_locked = True
    _episodes: State

    def __init__(self, batch_size: int | Sequence[int], device: torch.device | str) -> None:
        shape = [batch_size] if isinstance(batch_size, int) else batch_size
        super().__init__(
            device=device, batch_size=torch.Size(checked("batch_size", size, COUNT) for size in shape)
        )
        self.reward_spec = Unbounded((*self.batch_size, 1))

    def _draw_episodes(self) -> State:
        """A new episode for each env."""
        raise NotImplementedError

    def _advance(self, state: State, action: Tensor) -> tuple[State, Tensor]:
        """The entries that an action changes, and its reward. Neither counts once an episode is done."""
        raise NotImplementedError

    def _observe(self, state: State) -> dict[str, Tensor]:
        raise NotImplementedError

    def _solution(self, state: State) -> Tensor:
        """The scripted policy's actions."""
        raise NotImplementedError

    def _leave(self, state: State, chosen: Tensor) -> None:
        """Is told that the `chosen` envs give up their episodes, done or not."""

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        state = self._episodes
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        self._leave(state, torch.ones_like(state["done"]) if chosen is None else chosen.reshape(-1))
        self._episodes = self._draw_episodes()
        if chosen is not None:
            self._episodes = _merged(chosen.reshape(-1), self._episodes, state)
        return self._output()

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        state = self._episodes
        # A finished env waits for its reset.
        active = ~state["done"]
        if (chosen := tensordict.get("_step", None)) is not None:
            active = active & chosen.reshape(-1)
        changes, reward = self._advance(state, tensordict.get("action").reshape(-1))
        self._episodes = _merged(active, changes, state)
        return self._output(reward=torch.where(active, reward, 0))

    def _output(self, **columns: Tensor) -> TensorDictBase:
        state, shape = self._episodes, self.batch_size
        # Running out of time is part of a task and has a penalty, so it is termination too.
        columns = {"done": state["done"], "terminated": state["done"], **columns}
        entries = {name: value.reshape(shape).clone() for name, value in self._observe(state).items()}
        entries |= {name: value.reshape(*shape, 1).clone() for name, value in columns.items()}
        return TensorDict(entries, batch_size=shape, device=self.device)


def _merged(chosen: Tensor, changes: State, state: State) -> State:
    return state | {name: select_rows(chosen, value, state[name]) for name, value in changes.items()}
