"""How often a policy acts unlike the data does in similar states."""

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


class Neighbours:
    """A sample of the logged states, each with its distances to the others."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.references = evidence, torch.randperm(len(evidence))[:MAX_REFERENCES]
        self.queries = self.references[:QUERIES]
        self.gaps = torch.cdist(evidence.states[self.queries], evidence.states[self.references])
        self.gaps.diagonal().fill_(torch.inf)

    def far_share(self, actions: Tensor) -> float:
        """The share of states where `actions` are far from every stored one of the nearest other states."""
        evidence, others = self.evidence, len(self.references) - 1
        if not others:
            return 0.0
        nearest = self.gaps.topk(min(NEIGHBOURS, others), largest=False).indices
        around = evidence.encoded(evidence.actions[self.references[nearest]])
        own, policy = (
            (evidence.encoded(each[self.queries])[:, None] - around).square().mean(-1).sqrt().amin(-1)
            for each in (evidence.actions, actions)
        )
        return (policy > own.quantile(OWN_SHARE).clamp(min=MIN_DISTANCE)).double().mean().item()

    def untried_share(self, actions: Tensor) -> float:
        """The share of states where the logs cannot tell what `actions` lead to.

        A rare choice is known if the log is large, so its neighbourhood grows with the log.
        """
        evidence, count = self.evidence, len(self.references)
        if not evidence.space.choices:
            return self.far_share(actions)
        radius = self.gaps.kthvalue(min(max(NEIGHBOURS, round(count**0.5)), count)).values + TIE
        is_same = actions[self.queries, None] == evidence.actions[self.references]
        is_tried = (is_same & (self.gaps <= radius[:, None])).any(-1) | is_same.diagonal()
        return 1 - is_tried.double().mean().item()
