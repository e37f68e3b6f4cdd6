"""The steps that are left of a horizon, as a Q network is told them."""

import torch
from torch import Tensor

from offpath_bench.evaluation.evidence import Evidence, take
from offpath_bench.evaluation.horizon import Horizon, geometric_sum


class Countdown:
    """Tables over the steps left, from 0. With no horizon, index 1 stands for no end.

    A row teaches Q for any number of steps left, but the step at a time limit is only ever a last one.
    """

    def __init__(self, evidence: Evidence, gamma: float, horizon: Horizon | None) -> None:
        self.evidence, self.gamma = evidence, gamma
        left = (
            torch.arange(horizon.reach + 1.0).double() if horizon else torch.tensor([0, torch.inf]).double()
        )
        self.after = (left - 1).clamp(0, len(left) - 1).long()
        self._is_last = evidence.lacks_next | (horizon.at_limit if horizon else False)
        usual = self._is_last if self._is_last.all() else ~self._is_last
        final = horizon.at_limit if horizon and horizon.ends_at_limit else usual
        self._fewest = min(1 + bool(horizon and horizon.ends_at_limit), len(left) - 1)
        self.weights = (usual | final) * _standing_in(evidence).masked_fill(self._is_last, 1)

        steps, rewards = geometric_sum(gamma, left), evidence.rewards
        self.depth = steps[-1].item()
        self.features = torch.stack(
            [2 * steps / self.depth - 1, 2 / left.clamp(min=1), left == 1], -1
        ).float()
        # No return lies outside these, which keeps a runaway in check.
        self.lowest, self.highest = steps * rewards.min().clamp(max=0), steps * rewards.max().clamp(min=0)

        # A network adds to the value that a row would have if all states and actions were alike.
        survival, before = (
            gamma * (~evidence.terminated[usual]).double().mean().item(),
            (left - 1).clamp(min=0),
        )
        base = (
            rewards[usual].mean() * geometric_sum(survival, before) + survival**before * rewards[final].mean()
        )
        self.base = base * (left > 0)
        # Its output is in units between a step's surprise and a return's.
        drawn = self.drawn(torch.arange(len(evidence)))
        surprises = rewards + gamma * self.base[self.after[drawn] * ~evidence.terminated] - self.base[drawn]
        self.unit = (surprises[self.weights > 0].square().mean() * self.depth).sqrt().clamp(min=1e-30).item()

    def drawn(self, rows: Tensor) -> Tensor:
        """The steps left for which each row is learned from."""
        return torch.randint(self._fewest, len(self.after), rows.shape).masked_fill(
            take(self._is_last, rows), 1
        )


def _standing_in(evidence: Evidence) -> Tensor:
    """A row that goes on also stands for those of its step that lack their next observation.

    No terminal row lacks it, so ends would otherwise seem likelier than they are.
    """
    goes_on, ages = ~evidence.terminated, evidence.ages
    everyone, known = (ages.bincount(each.float()) for each in (goes_on, goes_on & ~evidence.lacks_next))
    return (everyone / known.clamp(min=1))[ages].where(goes_on, 1).float()
