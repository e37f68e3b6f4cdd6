"""The policies of a population as one call, for the episodes of all of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from offpath_bench.support.streams import greedy
from offpath_bench.tasks.episodes import Act, policy_input
from offpath_bench.training.noise import OwnNoise, count_normals, taking_from
from offpath_bench.training.recording import Function, traced
from offpath_bench.training.stack import Stack

# A trace, which gives the same numbers, takes about as long to make as this many calls save.
TRACED_AFTER = 100
PROBED_ROWS = 8


class Actors:
    """For policies with fixed shapes, on vector observations."""

    def __init__(self, policies: Sequence[nn.Module], observation_size: int, device: torch.device) -> None:
        self.policies, self.device, self.stack = policies, device, Stack(policies, device)
        width = observation_size + getattr(policies[0], "mask_size", 0)
        row = policy_input(policies[0], torch.ones(1, width, device=device))
        # A resumed run makes these anew, which must not move a random stream.
        with greedy(0, device):
            self.normals_per_row = count_normals(lambda: policies[0](row))
            self.is_batched = self._acts_as_each_alone(width)
        self._calls, self._traces = Counter[torch.Size](), dict[torch.Size, Function]()

    def acting(self, members: Sequence[int], seeds: Sequence[int], episodes: int) -> Act:
        """Each member has `episodes`. Its noise depends on its seed, the episode and the step alone."""
        streams = [np.random.default_rng(seed) for seed in seeds]
        chosen, weights = list[int](), list[Tensor]()

        def act(observations: Tensor, ids: Tensor) -> Tensor:
            nonlocal chosen, weights
            owners, own_ids = np.divmod(ids.numpy(), episodes)
            live, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
            if chosen != (wanted := [members[each] for each in live]):
                chosen, weights = wanted, [each[wanted] for each in self.stack.tensors]
            places = np.arange(counts.max())
            # A member with fewer running episodes than another repeats its last.
            rows = firsts[:, None] + np.minimum(places, counts[:, None] - 1)
            shape = episodes, self.normals_per_row
            noise = [
                streams[each].standard_normal(shape, np.float32)[own]
                for each, own in zip(live, own_ids[rows], strict=True)
            ]
            inputs = (
                torch.from_numpy(each).to(self.device)
                for each in (observations.numpy()[rows], np.stack(noise))
            )
            actions = (
                self._call(*inputs, *weights)["action"] if self.is_batched else self._in_turn(chosen, *inputs)
            )
            return torch.from_numpy(actions.cpu().numpy()[places < counts[:, None]])

        return act

    def _call(self, *inputs: Tensor) -> dict[str, Tensor]:
        self._calls[shape := inputs[0].shape] += 1
        if self._calls[shape] == TRACED_AFTER:
            # A policy that cannot be traced runs as it is.
            with suppress(RuntimeError):
                self._traces[shape] = traced(lambda *each: self._choose(*each), inputs)
        return self._traces.get(shape, self._choose)(*inputs)

    def _choose(self, observations: Tensor, noise: Tensor, *weights: Tensor) -> dict[str, Tensor]:
        choose = partial(_action, self.policies[0])
        if len(observations) > 1:
            return {"action": self.stack.map(choose, weights, observations, noise)}
        with self.stack.holding([each[0] for each in weights]):
            return {"action": choose(observations[0], noise[0])[None]}

    def _in_turn(self, members: Iterable[int], observations: Tensor, noise: Tensor) -> Tensor:
        return torch.stack(
            [
                _action(self.policies[each], *own)
                for each, *own in zip(members, observations, noise, strict=True)
            ]
        )

    def _acts_as_each_alone(self, width: int) -> bool:
        """A user's policy may keep an option out of the stack's sight, or do what `torch.vmap` cannot."""
        count, sizes = len(self.policies), (width, self.normals_per_row)
        inputs = [torch.randn(count, PROBED_ROWS, size, device=self.device) for size in sizes]
        try:
            together = self._choose(*inputs, *self.stack.tensors)["action"]
        except RuntimeError:
            return False
        return torch.allclose(together.float(), self._in_turn(range(count), *inputs).float(), 1e-4, 1e-5)


def _action(policy: nn.Module, observations: Tensor, normals: Tensor) -> Tensor:
    with OwnNoise(taking_from(normals)):
        return policy(policy_input(policy, observations))["action"]
