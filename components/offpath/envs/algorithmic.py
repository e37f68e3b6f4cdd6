"""What the algorithmic tasks share: a read head on a grid of symbols, and a target to write."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite

from offpath._settings import checked
from offpath.envs.base import TensorEnv
from offpath.envs.curriculum import MAX_LEVEL, Curriculum

EXTRA_LENGTH = 2
MAX_LENGTH = MAX_LEVEL + EXTRA_LENGTH
LEFT, RIGHT, UP, DOWN = range(4)


class AlgorithmicEnv(TensorEnv):
    """A subclass sets the class attributes, and says in `_target` what to write and in `_script` how.

    Args:
        batch_size: the number of envs, or their shape.
        level: inputs have this many symbols, plus 0, 1 or 2; at most 30. By default the task's first level.
        curriculum: whether the level rises.
    """

    base: ClassVar[int]
    rows: ClassVar[int] = 1
    first_level: ClassVar[int] = 2
    promotion_window: ClassVar[int] = 10

    def __init__(
        self,
        batch_size: int | Sequence[int] = (),
        *,
        level: int | None = None,
        curriculum: bool = True,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(batch_size, device)
        in_range = (f"a whole number from 1 to {MAX_LEVEL}", lambda x: x in range(1, MAX_LEVEL + 1))
        level = self.first_level if level is None else int(checked("level", level, in_range))
        self.curriculum = Curriculum(level, self.promotion_window, self.batch_size.numel()).to(self.device)
        self.rising = curriculum
        self.moves = 2 if self.rows == 1 else 4
        self.num_actions = self.moves * 2 * self.base
        self.observation_spec = Composite(
            observation=Categorical(self.base + 1, self.batch_size),
            previous_action=Categorical(self.num_actions + 1, self.batch_size),
            shape=self.batch_size,
        )
        self.action_spec = Categorical(self.num_actions, self.batch_size)
        self._generator = torch.Generator(self.device)
        self._set_seed(int(torch.randint(2**62, ())))
        self._episodes = self._draw_episodes()

    @property
    def level(self) -> int:
        return int(self.curriculum.level)

    def action_index(self, move: Any, write: Any, symbol: Any) -> Any:
        """The joint action. Moves are 0 left, 1 right and, on a grid, 2 up and 3 down."""
        return move + self.moves * (write + 2 * symbol)

    def solve(self, tensordict: TensorDictBase) -> TensorDictBase:
        """A policy that earns the full reward if it plays from an episode's start.

        It writes a symbol only once the head has seen all that decides it, so a learner can imitate it.
        """
        state = self._episodes
        move, writes = self._script(state["clock"], state["length"])
        action = self.action_index(move, writes.long(), self._wanted() * writes)
        return tensordict.set("action", action.reshape(self.batch_size))

    def _input(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """The input and its length, from uniformly random ones."""
        return symbols, length

    def _script(self, clock: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """The solver's move, and whether it writes."""
        raise NotImplementedError

    def _target(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """What to write, [envs, any width], and its length, for `symbols` of [envs, rows, MAX_LENGTH]."""
        raise NotImplementedError

    def _time_limit(self, length: Tensor, target_length: Tensor) -> Tensor:
        return length + target_length + 4

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        state, chosen = self._episodes, self._chosen(tensordict, "_reset")
        if self.rising:
            self.curriculum.record(chosen & state["done"], state["solved"], state["round"])
            self.curriculum.abandon_round(when=chosen.all())
        self._episodes = self._draw_episodes().where(chosen, state)
        return self._observe()

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        state = self._episodes
        # A finished env waits for its reset.
        active = self._chosen(tensordict, "_step") & ~state["done"]
        action = tensordict.get("action").reshape(-1)
        move, writes, symbol = action % self.moves, action // self.moves % 2 == 1, action // (2 * self.moves)
        right = writes & (symbol == self._wanted())
        wrong = writes & ~right
        written, clock = state["written"] + right, state["clock"] + 1
        late, complete = clock > state["time_limit"], written == state["target_length"]
        changes = {
            "written": written,
            "clock": clock,
            "column": state["column"] + (move == RIGHT).long() - (move == LEFT).long(),
            "row": state["row"] + (move == DOWN).long() - (move == UP).long(),
            "previous_action": action,
            "done": wrong | late | complete,
            "solved": complete & ~late,
        }
        state.update({name: torch.where(active, value, state[name]) for name, value in changes.items()})
        reward = torch.where(active, torch.where(late, -1.0, right.float() - 0.5 * wrong), 0.0)
        return self._observe().set("reward", reward.reshape(*self.batch_size, 1))

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._generator.manual_seed(seed)

    def _wanted(self) -> Tensor:
        target, written = self._episodes["target"], self._episodes["written"]
        return target.gather(1, written.clamp(max=target.shape[1] - 1)[:, None]).squeeze(1)

    def _draw_episodes(self) -> TensorDictBase:
        count, draw = self.batch_size.numel(), {"generator": self._generator, "device": self.device}
        length = self.curriculum.level + torch.randint(EXTRA_LENGTH + 1, (count,), **draw)
        symbols = torch.randint(self.base, (count, self.rows, MAX_LENGTH), **draw)
        symbols, length = self._input(symbols, length)
        target, target_length = self._target(symbols, length)
        zero = torch.zeros_like(length)
        return TensorDict(
            symbols=symbols,
            length=length,
            target=target,
            target_length=target_length,
            time_limit=self._time_limit(length, target_length),
            round=zero + self.curriculum.round,
            previous_action=zero + self.num_actions,
            **dict.fromkeys(("row", "column", "written", "clock"), zero),
            **dict.fromkeys(("done", "solved"), zero.bool()),
            batch_size=count,
        )

    def _observe(self) -> TensorDictBase:
        state = self._episodes
        row, column = state["row"], state["column"]
        on_input = (row >= 0) & (row < self.rows) & (column >= 0) & (column < state["length"])
        cell = torch.where(on_input, row * MAX_LENGTH + column, 0)
        symbol = state["symbols"].flatten(1).gather(1, cell[:, None]).squeeze(1)
        # Running out of time is part of the task and has a penalty, so it is termination too.
        return self._output(
            terminated=state["done"],
            observation=torch.where(on_input, symbol, self.base),
            previous_action=state["previous_action"],
        )
