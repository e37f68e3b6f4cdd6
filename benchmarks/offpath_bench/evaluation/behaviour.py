"""How likely the logger was to take each discrete action that it took, where the logs do not say."""

import torch
from torch import Tensor

from offpath_bench.evaluation.evidence import Evidence
from offpath_bench.evaluation.networks import Descent, Networks, batches
from offpath_bench.support.workers import OnProgress

FOLDS = 5
HIDDEN = 64
CHECKS = 10
MAX_UPDATES = 1000
# A model that has never met an action would otherwise give one episode all the weight.
MIN_PROPENSITY = 1e-3
# With more, hardly any episode follows a policy, and the model would be large.
MAX_CHOICES = 256


def propensities(evidence: Evidence, updates: int, poll: OnProgress) -> Tensor | None:
    """The logged ones, or else each row's by a model that was fitted without its episode and its group."""
    choices = evidence.space.choices
    if choices and evidence.steps.propensities is not None:
        return torch.tensor(evidence.steps.propensities)
    if not choices or choices > MAX_CHOICES or evidence.unit_count < FOLDS:
        return None
    folds, updates = (torch.randperm(evidence.unit_count) % FOLDS)[evidence.units], min(updates, MAX_UPDATES)
    networks = Networks(FOLDS, evidence.states.shape[1], HIDDEN, choices)

    def log_likelihoods(rows: Tensor) -> Tensor:
        logits = networks(evidence.states[rows])
        if evidence.masks is not None:
            logits = logits.masked_fill(~evidence.masks[rows], -torch.inf)
        return logits.log_softmax(-1).gather(-1, evidence.actions[rows][..., None])[..., 0]

    @torch.no_grad()
    def held_out() -> Tensor:
        parts = networks.parts(torch.arange(len(evidence)))
        return torch.cat(
            [
                log_likelihoods(rows.expand(FOLDS, -1)).gather(0, folds[evidence.episodes[rows]][None])[0]
                for rows in parts
            ]
        )

    descent, best = Descent(networks, updates), held_out()
    for update, rows in enumerate(batches(evidence, folds != torch.arange(FOLDS)[:, None], updates), 1):
        with torch.enable_grad():
            descent.step(-log_likelihoods(rows))
        poll(0.0)
        # A small log is soon learned by heart.
        if update * CHECKS % updates < CHECKS:
            best = max(best, held_out(), key=lambda each: each.mean().item())
    return best.exp().clamp(min=MIN_PROPENSITY)
