"""A model of the logger, fitted in folds, so that it can be asked about a row that it has not seen."""

from copy import deepcopy
from typing import Self

import torch
from torch import Tensor

from offpath_bench.evaluation.evidence import Evidence, take
from offpath_bench.evaluation.networks import Descent, Networks, batches
from offpath_bench.support.workers import OnProgress

FOLDS = 5
HIDDEN = 64
CHECKS = 10
MIN_UPDATES, MAX_UPDATES, ROWS_AN_UPDATE = 300, 2000, 10
# A model that has never met an action would otherwise give one episode all the weight.
MIN_PROPENSITY = 1e-3
# With more, the model would be large.
MAX_CHOICES = 256


class Behaviour:
    """The chances of the choices, or the mean of continuous actions. A group lies in one fold."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, space = evidence, evidence.space
        self.folds = (torch.randperm(evidence.unit_count) % FOLDS)[evidence.units]
        self.networks = Networks(FOLDS, evidence.states.shape[1], HIDDEN, space.choices or space.width)

    @classmethod
    def fitted(cls, evidence: Evidence, updates: int, poll: OnProgress) -> Self | None:
        """`updates` is the most that it takes. None with too many choices or too few episodes."""
        if (evidence.space.choices or 0) > MAX_CHOICES or evidence.unit_count < FOLDS:
            return None
        model = cls(evidence)
        model._fit(min(updates, MAX_UPDATES, max(MIN_UPDATES, len(evidence) // ROWS_AN_UPDATE)), poll)
        return model

    @torch.no_grad()
    def surprises(self, actions: Tensor) -> Tensor:
        """For each row, by the model that has not seen it: −log μ(a | s), or the mean squared error."""
        folds, found = self.folds[self.evidence.episodes], []
        for rows in self.networks.parts(torch.arange(len(actions))):
            found.append(self._losses(rows.expand(FOLDS, -1), actions).gather(0, folds[rows][None])[0])
        return torch.cat(found)

    @torch.no_grad()
    def mean_codes(self, states: Tensor, masks: Tensor | None) -> Tensor:
        """The logger's mean encoded action, by all the folds, so that it depends on the state alone."""
        evidence, found = self.evidence, []
        for rows in self.networks.parts(torch.arange(len(states))):
            outputs = self._outputs(states, masks, rows.expand(FOLDS, -1))
            if choices := evidence.space.choices:
                outputs = outputs.softmax(-1) @ evidence.encoded(torch.arange(choices))
            found.append(outputs.mean(0))
        return torch.cat(found)

    def _fit(self, updates: int, poll: OnProgress) -> None:
        evidence, descent = self.evidence, Descent(self.networks, updates)
        least, best = self.surprises(evidence.actions).mean(), deepcopy(self.networks)
        for update, rows in enumerate(
            batches(evidence, self.folds != torch.arange(FOLDS)[:, None], updates), 1
        ):
            with torch.enable_grad():
                descent.step(self._losses(rows, evidence.actions))
            poll(0.0)
            # A small log is soon learned by heart.
            if (
                update * CHECKS % updates < CHECKS
                and (loss := self.surprises(evidence.actions).mean()) < least
            ):
                least, best = loss, deepcopy(self.networks)
        self.networks = best

    def _outputs(self, states: Tensor, masks: Tensor | None, rows: Tensor) -> Tensor:
        outputs = self.networks(take(states, rows))
        return outputs if masks is None else outputs.masked_fill(~take(masks, rows), -torch.inf)

    def _losses(self, rows: Tensor, actions: Tensor) -> Tensor:
        evidence, own = self.evidence, take(actions, rows)
        outputs = self._outputs(evidence.states, evidence.masks, rows)
        if evidence.space.choices:
            return outputs.logsumexp(-1) - outputs.gather(-1, own[..., None])[..., 0]
        return (outputs - evidence.encoded(own)).square().mean(-1)


def propensities_of(evidence: Evidence, behaviour: Behaviour | None) -> Tensor | None:
    """Of discrete actions: the logged ones, or else the model's."""
    if not evidence.space.choices:
        return None
    if evidence.steps.propensities is not None:
        return torch.tensor(evidence.steps.propensities)
    return (
        None
        if behaviour is None
        else (-behaviour.surprises(evidence.actions)).exp().clamp(min=MIN_PROPENSITY)
    )
