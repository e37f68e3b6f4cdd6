"""What the algorithmic tasks share: a read head on a grid of symbols, and a target to write."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite

from offpath._settings import checked
from offpath.envs.base import State, TensorEnv
from offpath.envs.curriculum import MAX_LEVEL, Curriculum

EXTRA_LENGTH = 2
MAX_LENGTH = MAX_LEVEL + EXTRA_LENGTH
LEFT, RIGHT, UP, DOWN = range(4)
NO_SYMBOL = -1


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
    # For each action: the head's moves to the right and down, and the symbol that it writes.
    _effects: Tensor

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
        self.register_buffer("_effects", self._decode_actions(), persistent=False)
        self._generator = torch.Generator(self.device)
        self._set_seed(int(torch.randint(2**62, ())))
        self._episodes = self._draw_episodes()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A pickle of version 0.1 lacks it, and has its episodes in a TensorDict.
        self.register_buffer("_effects", self._decode_actions(), persistent=False)
        self._episodes = dict(self._episodes.items())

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
        return tensordict.set("action", self._solution(self._episodes).reshape(self.batch_size))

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

    def _decode_actions(self) -> Tensor:
        action = torch.arange(self.num_actions, device=self.device)
        move, writes, symbol = action % self.moves, action // self.moves % 2 == 1, action // (2 * self.moves)
        across = (move == RIGHT).long() - (move == LEFT).long()
        down = (move == DOWN).long() - (move == UP).long()
        return torch.stack([across, down, symbol.where(writes, NO_SYMBOL)], dim=-1)

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._generator.manual_seed(seed)

    def _draw_episodes(self) -> State:
        count, draw = self.batch_size.numel(), {"generator": self._generator, "device": self.device}
        length = self.curriculum.level + torch.randint(EXTRA_LENGTH + 1, (count,), **draw)
        symbols = torch.randint(self.base, (count, self.rows, MAX_LENGTH), **draw)
        symbols, length = self._input(symbols, length)
        target, target_length = self._target(symbols, length)
        zero = torch.zeros_like(length)
        return {
            "symbols": symbols,
            "length": length,
            "target": target,
            "target_length": target_length,
            "time_limit": self._time_limit(length, target_length),
            "round": zero + self.curriculum.round,
            "previous_action": zero + self.num_actions,
            **dict.fromkeys(("row", "column", "written", "clock"), zero),
            **dict.fromkeys(("done", "solved"), zero.bool()),
        }

    def _advance(self, state: State, action: Tensor) -> tuple[State, Tensor]:
        across, down, symbol = self._effects.index_select(0, action.long()).unbind(-1)
        right = symbol == _wanted(state)
        wrong = (symbol != NO_SYMBOL) & ~right
        written, clock = state["written"] + right, state["clock"] + 1
        late, complete = clock > state["time_limit"], written == state["target_length"]
        changes = {
            "written": written,
            "clock": clock,
            "column": state["column"] + across,
            "row": state["row"] + down,
            "previous_action": action.long(),
            "done": wrong | late | complete,
            "solved": complete & ~late,
        }
        return changes, right.float().masked_fill(wrong, -0.5).masked_fill(late, -1.0)

    def _observe(self, state: State) -> dict[str, Tensor]:
        row, column = state["row"].clamp(0, self.rows - 1), state["column"].clamp(0, MAX_LENGTH - 1)
        off_input = (row != state["row"]) | (column != state["column"]) | (column >= state["length"])
        symbol = state["symbols"].flatten(1).gather(1, column.add(row, alpha=MAX_LENGTH).unsqueeze(1))
        return {
            "observation": symbol.squeeze(1).masked_fill(off_input, self.base),
            "previous_action": state["previous_action"],
        }

    def _solution(self, state: State) -> Tensor:
        move, writes = self._script(state["clock"], state["length"])
        return self.action_index(move, writes.long(), _wanted(state) * writes)

    def _leave(self, state: State, chosen: Tensor) -> None:
        if self.rising:
            self.curriculum.record(chosen & state["done"], state["solved"], state["round"])
            self.curriculum.abandon_round(when=chosen.all())


def _wanted(state: State) -> Tensor:
    target = state["target"]
    return target.gather(1, state["written"].clamp(max=target.shape[1] - 1).unsqueeze(1)).squeeze(1)
