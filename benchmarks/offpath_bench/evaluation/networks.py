"""Small networks that are fitted as one population, each on its own choice of episodes."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from offpath_bench.algorithms.builders import Annealing, adam
from offpath_bench.evaluation.evidence import Evidence

BATCH_SIZE = 256
LEARNING_RATE = 2e-3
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
        self.members = members

    def forward(self, rows: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer:
                rows = nn.functional.layer_norm(rows, rows.shape[-1:]).relu_()
            rows = torch.baddbmm(bias, rows, weight)
        return rows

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
    lengths = evidence.lengths
    ends = (counts.long() * lengths).cumsum(-1)
    for _ in range(updates):
        places = torch.randint(2**62, (len(counts), BATCH_SIZE)) % ends[:, -1:]
        episodes = torch.searchsorted(ends, places, right=True)
        yield evidence.starts[episodes] + places % lengths[episodes]
