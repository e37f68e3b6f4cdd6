"""Where a policy acts unlike the data does in the nearest states."""

import torch
from torch import Tensor

from offpath_bench.evaluation.evidence import Evidence

QUERIES = 1000
MAX_REFERENCES = 50_000
NEIGHBOURS = 20
# The data's own actions are this often near.
OWN_SHARE = 0.95
# In half ranges. Nothing closer is far, however regular the data is.
MIN_DISTANCE = 0.1
# In standard deviations: more than the rounding in a distance between equal states.
TIE = 0.02


def sampled(rows: Tensor, count: int = QUERIES) -> Tensor:
    return rows[torch.randperm(len(rows))[:count]]


class Neighbours:
    """The distances from the states in `queries` to a sample of the other logged ones."""

    def __init__(self, evidence: Evidence, queries: Tensor) -> None:
        self.evidence, self.queries = evidence, queries
        self.references = sampled(torch.arange(len(evidence)), MAX_REFERENCES)
        self.gaps = torch.cdist(evidence.states[queries], evidence.states[self.references])
        self.gaps[queries[:, None] == self.references] = torch.inf

    def are_far(self, actions: Tensor) -> Tensor:
        """Whether the action is far from every stored one of the nearest states."""
        evidence, count = self.evidence, max(min(NEIGHBOURS, len(self.references) - 1), 1)
        around = evidence.encoded(
            evidence.actions[self.references[self.gaps.topk(count, largest=False).indices]]
        )
        own, policy = (
            (evidence.encoded(each[self.queries])[:, None] - around).square().mean(-1).sqrt().amin(-1)
            for each in (evidence.actions, actions)
        )
        return policy > own.quantile(OWN_SHARE).clamp(min=MIN_DISTANCE)

    def are_absent(self, choices: Tensor) -> Tensor:
        """Whether no near state has the choice. A large log knows a rare one, so it has more neighbours."""
        count = len(self.references)
        radius = self.gaps.kthvalue(min(max(NEIGHBOURS, round(count**0.5)), count)).values + TIE
        is_same = choices[self.queries, None] == self.evidence.actions[self.references]
        return ~(is_same & (self.gaps <= radius[:, None])).any(-1)
