"""How often a policy acts unlike the data does in similar states."""

from collections.abc import Callable

import torch
from torch import Tensor

QUERIES = 1000
MAX_REFERENCES = 50_000
NEIGHBOURS = 20
# The data's own actions are this often near.
OWN_SHARE = 0.95
# In half ranges. Nothing closer is far, however regular the data is.
MIN_DISTANCE = 0.1


def far_share(states: Tensor, stored: Tensor, choose: Callable[[Tensor], Tensor]) -> float:
    """The share of states where the policy is far from every stored action of the nearest other states.

    `choose` gives its actions at some rows.
    """
    references = torch.randperm(len(states))[:MAX_REFERENCES]
    queries = references[:QUERIES]
    if len(references) < 2:
        return 0.0
    gaps = torch.cdist(states[queries], states[references])
    gaps.diagonal().fill_(torch.inf)
    nearest = gaps.topk(min(NEIGHBOURS, len(references) - 1), largest=False).indices
    around = stored[references[nearest]]
    own, policy = (
        (each[:, None] - around).square().mean(-1).sqrt().amin(-1)
        for each in (stored[queries], choose(queries))
    )
    return (policy > own.quantile(OWN_SHARE).clamp(min=MIN_DISTANCE)).double().mean().item()
