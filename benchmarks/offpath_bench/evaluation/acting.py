"""The policies of a population as one call, for the episodes of all of them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor, nn

from offpath_bench.training.noise import OwnNoise
from offpath_bench.training.stack import Stack


class Actors:
    def __init__(self, policies: Sequence[nn.Module], device: torch.device) -> None:
        self.policies, self.device = policies, device
        self.stack = Stack(policies, device) if len(policies) > 1 else None

    def acting(
        self, members: Sequence[int], seeds: Sequence[int], episodes: int
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """From observations and their episodes' ascending indices to actions. Each member has `episodes`.

        The random numbers that a policy draws depend on its seed, the episode and the step alone.
        """
        streams = [np.random.default_rng(seed) for seed in seeds]
        weights: dict[tuple[int, ...], list[Tensor]] = {}

        def act(observations: Tensor, ids: Tensor) -> Tensor:
            live, firsts, counts = np.unique(ids.numpy() // episodes, return_index=True, return_counts=True)
            places = np.arange(counts.max())
            # A member with fewer running episodes than another repeats its last.
            rows = torch.from_numpy(firsts[:, None] + np.minimum(places, counts[:, None] - 1))
            slots = torch.arange(len(live))[:, None] * episodes + ids[rows] % episodes

            def choose(policy: nn.Module, seen: Tensor, own_slots: Tensor) -> Tensor:
                def normals(count: int) -> Tensor:
                    shape = episodes, -(-count // len(places))
                    drawn = np.concatenate(
                        [streams[each].standard_normal(shape, np.float32) for each in live]
                    )
                    return torch.from_numpy(drawn).to(self.device)[own_slots].flatten()[:count]

                with OwnNoise(normals):
                    return policy(TensorDict(observation=seen, batch_size=len(places)))["action"]

            inputs, chosen = (
                (observations[rows].to(self.device), slots.to(self.device)),
                [members[i] for i in live],
            )
            if self.stack is None or len(live) == 1:
                return choose(self.policies[chosen[0]], *(each[0] for each in inputs)).cpu()
            if (key := tuple(chosen)) not in weights:
                weights.clear()
                weights[key] = [each[chosen] for each in self.stack.tensors]
            actions = self.stack.map(lambda *own: choose(self.policies[0], *own), weights[key], *inputs)
            return actions.cpu()[torch.from_numpy(places < counts[:, None])]

        return act
