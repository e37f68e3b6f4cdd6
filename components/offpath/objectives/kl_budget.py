"""Trust-PCL's way of setting the prior's weight."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from offpath._settings import COUNT, FRACTION, POSITIVE, checked
from offpath.functional.soft import kl_of_tilt
from offpath.objectives.pcl import PCLLoss

MAX_WEIGHT = 1000.0
MIN_EPISODES = 9
BISECTIONS = 40


class KLBudgetTuner:
    """Moves a `PCLLoss`'s `prior_coeff` λ towards the value that spends a KL budget.

    The policy that is optimal under λ reweights episodes by exp(R / λ). The tuner finds the λ in
    (0, 1000) at which that reweighting of the latest episodes has a KL of `kl_budget` a step. Until it has
    seen nine episodes it aims at 500.

    Args:
        loss: a loss with a prior.
        kl_budget: ε, the KL divergence allowed for each step of an episode.
        window: how many of the latest episodes count.
        rate: the share of the way that λ moves in each `step`.

    Examples:
        >>> from torchrl.data import Bounded, Unbounded
        >>> loss = PCLLoss.from_specs(Unbounded(3), Bounded(-1, 1, (1,)), delay_actor=True)
        >>> tuner = KLBudgetTuner(loss, kl_budget=0.001, rate=1.0)
        >>> round(tuner.step(returns=[0.0, 100.0] * 5, lengths=[100] * 10))
        106
    """

    def __init__(self, loss: PCLLoss, kl_budget: float, *, window: int = 20, rate: float = 0.01) -> None:
        if not isinstance(getattr(loss, "prior_coeff", None), Tensor):
            raise ValueError("the loss has no prior: give PCLLoss a prior_network, or delay_actor=True")
        self.loss = loss
        self.kl_budget = checked("kl_budget", kl_budget, POSITIVE)
        self.rate = checked("rate", rate, FRACTION)
        self._episodes: deque[tuple[float, float]] = deque(maxlen=checked("window", window, COUNT))

    def step(self, returns: Sequence[float] | Tensor = (), lengths: Sequence[int] | Tensor = ()) -> float:
        """Record the undiscounted returns and the lengths of newly finished episodes, if any, and move λ."""
        totals, steps = (torch.as_tensor(each, dtype=torch.float64).flatten() for each in (returns, lengths))
        if len(totals) != len(steps) or not totals.isfinite().all():
            raise ValueError(
                f"expected a finite return for each length, got {totals.tolist()} for {steps.tolist()}"
            )
        self._episodes.extend(zip(totals.tolist(), steps.tolist(), strict=True))
        weight = (1 - self.rate) * self.loss.prior_coeff.item() + self.rate * self._aim()
        self.loss.prior_coeff = weight
        return weight

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": list(self._episodes)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._episodes = deque(state_dict["episodes"], maxlen=self._episodes.maxlen)

    def _aim(self) -> float:
        low, high = 0.0, MAX_WEIGHT
        if len(self._episodes) < MIN_EPISODES and len(self._episodes) != self._episodes.maxlen:
            return (low + high) / 2
        returns, lengths = torch.tensor(self._episodes, dtype=torch.float64).unbind(-1)
        budget = self.kl_budget * lengths.mean()
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if kl_of_tilt(returns, middle) > budget else (low, middle)
        return (low + high) / 2
