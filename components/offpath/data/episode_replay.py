"""The PCL paper's replay: whole episodes, drawn by their return and evicted at random."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torch.nn.functional import pad
from torchrl.data import ReplayBuffer, RoundRobinWriter, Storage
from torchrl.data.replay_buffers import Sampler

from offpath._settings import COUNT, FRACTION, NON_NEGATIVE, WHOLE, checked
from offpath.data.boundaries import find_links, repeated_endings
from offpath.data.entries import column, end_flags, under_next
from offpath.data.episode_storage import EpisodeStorage, FlatEpisodes
from offpath.data.masks import read_masks


class ReturnSampler(Sampler):
    """Draws item i, a whole episode, with probability u/B + (1 - u) · exp(αR_i)/Z, with replacement.

    R is the undiscounted return, B the number of stored episodes and u the `uniform_share`.
    Padded episodes need a mask, such as `("collector", "mask")`. The first `pinned` items count as having
    the highest return.
    """

    _returns: Tensor

    def __init__(
        self,
        alpha: float = 0.5,
        *,
        uniform_share: float = 0.1,
        reward_key: NestedKey = "reward",
        pinned: int = 0,
    ) -> None:
        self.alpha = checked("alpha", alpha, NON_NEGATIVE)
        self.uniform_share = checked("uniform_share", uniform_share, FRACTION)
        self.reward_key = reward_key
        self.pinned = checked("pinned", pinned, WHOLE)
        self._empty()

    def probabilities(self, storage: Storage) -> Tensor:
        """The probability of each stored episode."""
        size = len(storage)
        if size == 0:
            raise RuntimeError("cannot sample from an empty storage")
        self._read_returns(storage)
        returns = self._returns
        if self.pinned:
            returns = returns.where(torch.arange(size) >= self.pinned, returns.max())
        # softmax subtracts the largest return, so exp cannot overflow.
        weighted = torch.softmax(self.alpha * returns, dim=0)
        return self.uniform_share / size + (1 - self.uniform_share) * weighted

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        probabilities = self.probabilities(storage).to("cpu" if self._rng is None else self._rng.device)
        return torch.multinomial(probabilities, batch_size, replacement=True, generator=self._rng).cpu(), {}

    def mark_update(self, index: int | Tensor, *, storage: Storage | None = None) -> None:
        self._rewritten.update(torch.as_tensor(index).flatten().tolist())

    def _read_returns(self, storage: Storage) -> None:
        """Bring the returns up to date with what was written since the last call."""
        size, known = len(storage), len(self._returns)
        unread = [*(index for index in self._rewritten if index < min(size, known)), *range(known, size)]
        returns = self._returns if size == known else pad(self._returns, (0, size - known))
        if unread:
            index = torch.tensor(unread)
            if isinstance(storage, EpisodeStorage):
                episodes = storage.get(index)
                rewards = self._rewards(episodes.steps).cpu()
                found = torch.segment_reduce(rewards, "sum", lengths=episodes.lengths)
            else:
                found = torch.stack([self._rewards(storage.get(each)).sum() for each in unread]).cpu()
            if not found.isfinite().all():
                raise ValueError(f"stored episode {index[~found.isfinite()][0]} has no finite return")
            returns[index] = found
        self._returns = returns
        self._rewritten.clear()

    def _rewards(self, steps: TensorDictBase) -> Tensor:
        if steps.ndim != 1:
            raise ValueError(f"each stored item must be one episode of shape [T], got {tuple(steps.shape)}")
        reward = column(steps, under_next(self.reward_key)).double()
        real, _ = read_masks(steps, "auto")
        return reward if real is None else reward.where(real, 0)

    def _empty(self) -> None:
        self._returns = torch.zeros(0, dtype=torch.float64)
        self._rewritten: set[int] = set()

    # The returns are read again from the storage, so there is no state to save.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()

    def dumps(self, path: str | Path) -> None:
        pass

    def loads(self, path: str | Path) -> None:
        self._empty()


class RandomEvictionWriter(RoundRobinWriter):
    """Fills the storage in order, and then overwrites items chosen uniformly at random.

    The first `pinned` items are never overwritten.
    """

    def __init__(self, *, pinned: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pinned = checked("pinned", pinned, WHOLE)

    def add(self, data: Any) -> int:
        index = int(self._slots(1))
        self.write_at(index, data)
        return index

    def extend(self, data: Sequence[Any]) -> Tensor:
        return self.write_at(self._slots(len(data)), data)

    def _slots(self, count: int) -> Tensor:
        stored, capacity = len(self._storage), self._storage.max_size
        kept = min(self.pinned, stored)
        if count > capacity - kept:
            raise ValueError(
                f"cannot write {count} items at once to a storage with room for {capacity - kept}"
            )
        free = torch.arange(stored, min(stored + count, capacity))
        if len(free) == count:
            return free
        order = kept + torch.randperm(
            stored - kept, generator=self._rng, device=getattr(self._rng, "device", "cpu")
        )
        return torch.cat([free, order[: count - len(free)].cpu()])


class EpisodeReplayBuffer(ReplayBuffer):
    """A replay buffer of `capacity` episodes, with a `ReturnSampler` and a `RandomEvictionWriter`.

    `extend` takes whole episodes, concatenated or padded, with time as the last dimension.
    `sample` returns `batch_size` episodes concatenated, without padding.
    `demonstrations` are whole episodes that are never evicted and always have the top priority; they count
    towards the capacity. `alpha` and `uniform_share` are the sampler's, and `reward_key` and `done_key` are
    looked up under "next". Other keyword arguments go to `torchrl.data.ReplayBuffer`.

    Examples:
        >>> from offpath.envs import Copy
        >>> buffer = EpisodeReplayBuffer(100, batch_size=3)
        >>> _ = buffer.extend(Copy(batch_size=8).rollout(100, break_when_all_done=True))
        >>> len(buffer), int(buffer.sample()["next", "done"].sum())
        (8, 3)
    """

    def __init__(
        self,
        capacity: int,
        *,
        alpha: float = 0.5,
        uniform_share: float = 0.1,
        reward_key: NestedKey = "reward",
        done_key: NestedKey = "done",
        demonstrations: TensorDictBase | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            storage=EpisodeStorage(checked("capacity", capacity, COUNT)),
            sampler=ReturnSampler(alpha, uniform_share=uniform_share, reward_key=reward_key),
            writer=RandomEvictionWriter(),
            collate_fn=attrgetter("steps"),
            **kwargs,
        )
        self.done_key = done_key
        if demonstrations is not None:
            self.sampler.pinned = self.writer.pinned = len(self.extend(demonstrations))

    def add(self, data: TensorDictBase) -> Tensor:
        return self.extend(data)

    def extend(self, data: TensorDictBase, *, update_priority: bool | None = None) -> Tensor:
        done, _ = end_flags(data, self.done_key, self.done_key)
        real, _ = read_masks(data, "auto")
        real = ~repeated_endings(data, done) if real is None else real
        last = ~find_links(data, done, real, [], ("collector", "traj_ids"), compare_observations=False)
        if (last & real & ~done).any():
            raise ValueError(
                "an episode is cut off before its `done`, so its return is unknown. Collect whole "
                "episodes, as with Collector(trajs_per_batch=...) or rollout(break_when_all_done=True)."
            )
        steps = data if data.ndim == 1 and real.all() else data[real]
        return super().extend(steps.copy(), update_priority=update_priority)

    def _extend(self, data: TensorDictBase, **kwargs: Any) -> Tensor:
        """TorchRL calls this after the transforms, which so see steps."""
        ends = column(data, under_next(self.done_key)).nonzero().squeeze(-1).cpu() + 1
        episodes = FlatEpisodes(data, ends.diff(prepend=ends.new_zeros(1)))
        if isinstance(self.storage, EpisodeStorage):
            return super()._extend(episodes, **kwargs)
        # A pickle of version 0.1 brings TorchRL's list storage, which does not copy.
        return super()._extend([episode.clone() for episode in episodes], **kwargs)
