"""The steps over which a policy and the logger are compared, and sums over them."""

import torch
from torch import Tensor

from offpath_bench.evaluation.evidence import Evidence
from offpath_bench.support.errors import UserError

# By default, the horizon goes as far as this share of the episodes is not cut off.
FOLLOWED_SHARE = 0.5
# If so many episodes, or this share of them, have the greatest length, a time limit ends them.
LIMITED_COUNT, LIMITED_SHARE = 5, 0.1


def geometric_sum(ratio: float, terms: Tensor) -> Tensor:
    return terms if ratio == 1 else (1 - ratio**terms) / (1 - ratio)


class Horizon:
    """The first `steps` steps of an episode, discounted by `gamma`."""

    def __init__(self, evidence: Evidence, gamma: float, steps: int | None = None) -> None:
        self.evidence, self.gamma, lengths = evidence, gamma, evidence.lengths
        longest, is_cut = int(lengths.max()), evidence.is_cut
        ending, cut = (each.bincount(minlength=longest + 1).double() for each in (lengths, lengths[is_cut]))
        going_on = len(lengths) - ending.cumsum(0) + cut
        # Kaplan and Meier's chance that an episode has not been cut off after so many steps.
        followed = (1 - cut / going_on.clamp(min=1)).cumprod(0)
        self.steps = steps or int((followed[:longest] >= FOLLOWED_SHARE).sum())
        if self.steps > longest and followed[longest] == 0:
            raise UserError(
                f"the logged episodes are cut off after at most {longest:,} steps, so the logger's return "
                f"over {self.steps:,} is unknown. Give a horizon of {longest:,} or less"
            )
        has_limit = bool(ending[longest] >= min(LIMITED_COUNT, LIMITED_SHARE * len(lengths)))
        self.reach = min(self.steps, longest) if has_limit else self.steps
        # Whether the horizon's last step is the episodes' own, which may pay a final outcome.
        self.ends_at_limit = has_limit and self.reach == longest
        self.at_limit = (evidence.ages == longest - 1) & has_limit
        self.rows = (evidence.ages < self.steps).nonzero().flatten()
        self.ages = evidence.ages[self.rows]
        # A row also stands for those that were cut off before its step.
        self._stands_for = 1 / followed[self.ages]

    @property
    def depth(self) -> float:
        """The discounted number of steps."""
        return geometric_sum(self.gamma, torch.tensor(float(self.reach))).item()

    def mean_sum(self, values: Tensor, counts: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean of Σ γ^t values[t] over the episodes, for each resample in `counts`.

        `values` and `weights` are those of `rows`. The weights are normalised in each step, where an episode
        that has terminated keeps its last.
        """
        episodes, terminated = self.evidence.episodes[self.rows], self.evidence.terminated[self.rows]
        mass, sums = self._stands_for * (1 if weights is None else weights), []
        for own_counts, own_values in zip(counts, values.expand(len(counts), -1), strict=True):
            own = own_counts[episodes] * mass
            total, running, ending = (self.ages.bincount(own * each) for each in (own_values, 1, terminated))
            whole = running + torch.cat([ending.new_zeros(1), ending.cumsum(0)[:-1]])
            discounts = self.gamma ** torch.arange(len(total), dtype=torch.float64)
            sums.append((discounts * total / whole.where(whole > 0, 1)).sum())
        return torch.stack(sums)

    def logger_values(self, counts: Tensor) -> Tensor:
        return self.mean_sum(self.evidence.rewards[self.rows], counts)
