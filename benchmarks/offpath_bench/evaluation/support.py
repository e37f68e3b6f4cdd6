"""How often a policy does what the logger did not try, so that the logs cannot tell what follows."""

import torch
from torch import Tensor

from offpath_bench.evaluation.behaviour import Behaviour
from offpath_bench.evaluation.distance import OWN_SHARE, Neighbours, sampled
from offpath_bench.evaluation.horizon import Horizon

# A continuous action is untried past this many times the logger's own large distances from its mean.
MAX_STRETCH = 1.5
# A choice is hardly taken at less than this share of a uniform logger's rate.
RARE = 0.01
CERTAIN = 0.999


class Support:
    """With many columns, every action has near neighbours, so a model of the logger is asked too."""

    def __init__(self, horizon: Horizon, behaviour: Behaviour | None) -> None:
        self.evidence, self.behaviour = horizon.evidence, behaviour
        # An untried first action spoils a whole episode, however long that is.
        self.samples = [
            Neighbours(self.evidence, sampled(rows)) for rows in (horizon.rows, self.evidence.starts)
        ]

    def untried_share(self, actions: Tensor) -> float:
        """Of the horizon's states or of the start states, whichever is more."""
        evidence = self.evidence
        differs = (actions != evidence.actions).reshape(len(actions), -1).any(-1)
        if evidence.space.choices:
            is_unlikely = self._unlikely_choices(actions)
            found = [each.are_absent(actions) | is_unlikely[each.queries] for each in self.samples]
        else:
            found = [each.are_far(actions) for each in self.samples]
            if self.behaviour:
                own, policy = (self.behaviour.surprises(each).sqrt() for each in (evidence.actions, actions))
                for is_untried, each in zip(found, self.samples, strict=True):
                    is_untried |= policy[each.queries] > MAX_STRETCH * own[each.queries].quantile(OWN_SHARE)
        pairs = zip(found, self.samples, strict=True)
        return max((is_untried & differs[each.queries]).double().mean().item() for is_untried, each in pairs)

    def _unlikely_choices(self, choices: Tensor) -> Tensor:
        """The rows where the model least expects the choice, as far as the logger indeed hardly took it."""
        evidence, found = self.evidence, torch.zeros(len(choices), dtype=torch.bool)
        if self.behaviour:
            order, rate = (
                self.behaviour.surprises(choices).argsort(descending=True),
                RARE / (evidence.space.choices or 1),
            )
            taken = (choices == evidence.actions)[order].cumsum(0)
            (ranks,) = (taken <= (rate * torch.arange(len(order))).clamp(min=1)).nonzero(as_tuple=True)
            found[order[: ranks[-1] + 1]] = True
        logged = evidence.steps.propensities
        return found if logged is None else found | torch.from_numpy(logged >= CERTAIN)
