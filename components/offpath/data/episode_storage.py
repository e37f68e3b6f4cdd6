"""A TorchRL storage whose items are episodes of any length, kept in flat tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.functional import pad
from torchrl.data import Storage, StorageCheckpointerBase

# The rows that are allocated for each one in use. More would make tidying rarer.
HEADROOM = 1.5


@dataclass(frozen=True, eq=False)
class FlatEpisodes(Sequence[TensorDictBase]):
    """Episodes laid end to end. Their `lengths` are on the CPU."""

    steps: TensorDictBase
    lengths: Tensor

    @classmethod
    def of(cls, episodes: Sequence[TensorDictBase]) -> Self:
        if isinstance(episodes, cls):
            return episodes
        steps: TensorDictBase = torch.cat(list(episodes)) if len(episodes) else TensorDict(batch_size=[0])
        return cls(steps, torch.tensor([len(each) for each in episodes], dtype=torch.long))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        return self._parts[index]

    @cached_property
    def _parts(self) -> Sequence[TensorDictBase]:
        return self.steps.split(self.lengths.tolist()) if len(self) else []


class EpisodeCheckpointer(StorageCheckpointerBase):
    def dumps(self, storage: "EpisodeStorage", path: str | Path) -> None:
        episodes = storage.get(slice(None))
        TensorDict(steps=episodes.steps, lengths=episodes.lengths).memmap(str(path))

    def loads(self, storage: "EpisodeStorage", path: str | Path) -> None:
        saved = TensorDict.load_memmap(path)
        storage.refill(FlatEpisodes(saved["steps"], saved["lengths"]))


class EpisodeStorage(Storage):
    """New steps are appended. Those of overwritten episodes are dropped when the room runs out."""

    _default_checkpointer = EpisodeCheckpointer
    # Of each episode in `_rows`, on the CPU.
    _starts: Tensor
    _lengths: Tensor

    def __init__(self, max_size: int) -> None:
        super().__init__(max_size)
        self._empty()

    def __len__(self) -> int:
        return len(self._lengths)

    def get(self, index: Any) -> Any:
        """A view of one episode, or a copy of several as `FlatEpisodes`."""
        index = index.cpu() if isinstance(index, Tensor) else index
        starts, lengths = self._starts[index], self._lengths[index]
        if lengths.ndim == 0:
            return self._rows[int(starts) : int(starts + lengths)]
        return FlatEpisodes(self._rows[_spans(starts.reshape(-1), lengths.reshape(-1))], lengths.clone())

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        slots = (
            torch.arange(len(self))[cursor] if isinstance(cursor, slice) else torch.as_tensor(cursor).cpu()
        )
        episodes = FlatEpisodes.of(data if slots.ndim else [data])
        if slots.numel() != len(episodes):
            raise ValueError(f"cannot write {len(episodes)} episodes to {slots.numel()} places")
        if not len(episodes):
            return
        added = slots[slots >= len(self)].unique()
        if len(added) and added[-1] >= min(len(self) + len(added), self.max_size):
            raise IndexError(f"cannot write item {added[-1]}: {len(self)} of {self.max_size} are stored")
        first = self._append(episodes.steps.detach())
        if len(added):
            self._starts, self._lengths = (
                pad(each, (0, len(added))) for each in (self._starts, self._lengths)
            )
        slots = slots.reshape(-1)
        self._starts[slots] = first + episodes.lengths.cumsum(0) - episodes.lengths
        self._lengths[slots] = episodes.lengths
        self._bump_mutation_revision()

    def refill(self, episodes: FlatEpisodes) -> None:
        self._empty()
        self.set(torch.arange(len(episodes)), episodes)

    def contains(self, item: Any) -> Any:
        return (item >= -len(self)) & (item < len(self))

    def state_dict(self) -> dict[str, Any]:
        episodes = self.get(slice(None))
        return {"steps": episodes.steps.state_dict(), "lengths": episodes.lengths}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "_storage" in state_dict:
            # Version 0.1 kept its episodes in TorchRL's list storage.
            self.refill(FlatEpisodes.of([_loaded(each) for each in state_dict["_storage"]]))
        else:
            self.refill(FlatEpisodes(_loaded(state_dict["steps"]), state_dict["lengths"]))

    def _empty(self) -> None:
        self._rows: TensorDictBase = TensorDict(batch_size=[0])
        self._used = 0
        self._starts, self._lengths = torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.long)
        self._bump_mutation_revision()

    def _append(self, steps: TensorDictBase) -> int:
        """Returns the first row that `steps` went to."""
        if self._used + len(steps) <= len(self._rows) and _layout(steps) == _layout(self._rows):
            self._rows[self._used : self._used + len(steps)] = steps
            self._used += len(steps)
            return self._used - len(steps)
        # `cat` widens dtypes, and refuses steps with other entries or shapes.
        rows: TensorDictBase = torch.cat([self.get(slice(None)).steps, steps]) if len(self) else steps
        # The spare rows repeat the last, since an entry that is no tensor has no empty value.
        self._rows = rows[torch.arange(int(HEADROOM * len(rows))).clamp(max=len(rows) - 1)]
        self._starts, self._used = self._lengths.cumsum(0) - self._lengths, len(rows)
        return self._used - len(steps)


def _spans(starts: Tensor, lengths: Tensor) -> Tensor:
    """`lengths` consecutive numbers from each of `starts`."""
    shifts = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
    return shifts + torch.arange(len(shifts))


def _layout(steps: TensorDictBase) -> dict[Any, Any]:
    return {key: (value.shape[1:], value.dtype) for key, value in steps.items(True, True)}


def _loaded(state: dict[str, Any]) -> TensorDictBase:
    return TensorDict().load_state_dict(state, strict=False)
