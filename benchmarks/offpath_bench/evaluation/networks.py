"""Small networks that are fitted as one population, each on its own choice of episodes."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from offpath_bench.algorithms.builders import Annealing, adam
from offpath_bench.evaluation.evidence import Evidence, take

# The members share this many rows of a batch, within these limits for each.
POPULATION_BATCH = 1280
SMALLEST_BATCH, LARGEST_BATCH = 64, 256
LEARNING_RATE = 5e-3
# Over all members, when a network is asked about a whole log.
ROWS_AT_ONCE = 20_000


class Networks(nn.Module):
    """From [members, rows, inputs] to [members, rows, outputs].

    Layer normalisation bounds the outputs on inputs far from the data's.
    """

    def __init__(self, members: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        sizes = list(pairwise([inputs, hidden, hidden, outputs]))

        def drawn(rows: int, columns: int, fan_in: int) -> Tensor:
            return (2 * torch.rand(members, rows, columns) - 1) / fan_in**0.5

        self.weights = nn.ParameterList(drawn(size, after, size) for size, after in sizes)
        self.biases = nn.ParameterList(drawn(1, after, size) for size, after in sizes)
        # Torch normalises twice as fast with a scale and a shift.
        self.members, self._ones, self._zeros = members, torch.ones(hidden), torch.zeros(hidden)

    def forward(self, rows: Tensor) -> Tensor:
        *inner, (weight, bias) = zip(self.weights, self.biases, strict=True)
        for own_weight, own_bias in inner:
            rows = torch.baddbmm(own_bias, rows, own_weight)
            rows = nn.functional.layer_norm(rows, self._ones.shape, self._ones, self._zeros).relu_()
        if weight.shape[-1] == 1:
            # Several times faster than a product with one column.
            return (rows * weight.mT).sum(-1, keepdim=True) + bias
        return torch.baddbmm(bias, rows, weight)

    def parts(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(-(-ROWS_AT_ONCE // self.members))


class Descent:
    """Adam, annealed to 0."""

    def __init__(self, networks: Networks, updates: int) -> None:
        self.optimizer = adam(networks.parameters(), LEARNING_RATE)
        self.annealing = Annealing(self.optimizer, updates)

    def step(self, losses: Tensor) -> None:
        """On a loss for each member and row."""
        self.optimizer.zero_grad()
        losses.mean(-1).sum().backward()
        self.optimizer.step()
        self.annealing.step()


def batches(evidence: Evidence, counts: Tensor, updates: int) -> Iterator[Tensor]:
    """Each member's rows, drawn uniformly from its episodes as often as `counts` has them."""
    lengths, size = evidence.lengths, min(max(POPULATION_BATCH // len(counts), SMALLEST_BATCH), LARGEST_BATCH)
    ends = (counts.long() * lengths).cumsum(-1)
    for _ in range(updates):
        places = torch.randint(2**62, (len(counts), size)) % ends[:, -1:]
        episodes = torch.searchsorted(ends, places, right=True)
        yield take(evidence.starts, episodes) + places % take(lengths, episodes)
