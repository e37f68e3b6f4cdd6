"""Fitted Q evaluation (Le et al. 2019): Q(s, a) is regressed to r + γ Q(s′, π(s′)) on the stored steps."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from offpath_bench.evaluation.behaviour import Behaviour
from offpath_bench.evaluation.countdown import Countdown
from offpath_bench.evaluation.evidence import Decisions, Evidence, take
from offpath_bench.evaluation.horizon import Horizon
from offpath_bench.evaluation.networks import SMALLEST_BATCH, Descent, Networks, batches
from offpath_bench.evaluation.resampling import whole_counts
from offpath_bench.support.workers import OnProgress

HIDDEN = 64
ENDLESS_HIDDEN = 128
# The target network follows fast enough for values to back up over this many horizons, and some steps more.
# A faster one gives the errors of a fit less time to fade.
HORIZONS, ENDLESS_HORIZONS, SPARE_STEPS = 3, 10, 20
MIN_UPDATES = 1500
# For each step of the horizon. Within these limits, one for so many distinct states.
FEWEST_A_STEP, MOST_A_STEP, STATES_AN_UPDATE = 25, 150, 10
PASSES = 20
# Beside the states' many inputs, a network is slow to heed the action's few, and so understates a gain.
ACTION_SCALE = 3


@dataclass(frozen=True)
class Values:
    """For each member and each of the horizon's rows."""

    # Q(s, π(s)).
    policy: Tensor
    # Q(s, π(s)) − Q(s, a).
    advantages: Tensor
    # r + γ Q(s′, π(s′)) − Q(s, a).
    residuals: Tensor


def fqe_gains(values: Values, horizon: Horizon, counts: Tensor) -> Tensor:
    """The policy's advantages, summed along the logged episodes (Kakade and Langford 2002).

    An error in Q's level cancels here, as it would not between Q at the start and the logger's return.
    """
    return horizon.mean_sum(values.advantages, counts)


def needed_updates(horizon: Horizon) -> int:
    """Enough to back values up over the horizon, and to read the data many times."""
    evidence = horizon.evidence
    states = len(evidence.states[: MOST_A_STEP * STATES_AN_UPDATE * 2].unique(dim=0))
    a_step = min(max(states / STATES_AN_UPDATE, FEWEST_A_STEP), MOST_A_STEP)
    return round(max(MIN_UPDATES, a_step * horizon.depth, PASSES * len(evidence) / SMALLEST_BATCH))


def fit_values(
    horizon: Horizon,
    behaviour: Behaviour | None,
    policies: Sequence[Decisions],
    counts: Tensor,
    updates: int,
    report: OnProgress,
) -> Values:
    """One member for each row of `counts`: with one policy for all, or one each."""
    evidence, members = horizon.evidence, len(counts)
    critics = _Critics(Countdown(evidence, horizon.gamma, horizon), behaviour, policies, members, HIDDEN)
    critics.fit(counts, updates, HORIZONS, report)
    found = []
    for part in critics.networks.parts(horizon.rows):
        rows = part.expand(members, -1)
        left = horizon.reach - evidence.ages[rows]
        logged, policy = critics.logged(rows, left), critics.chosen(rows, left)
        residuals = critics.targets(critics.networks, rows, left) - logged
        weights = critics.countdown.weights[rows].where(left > 1, 1)
        found.append(torch.stack([policy, policy - logged, residuals * weights]))
    return Values(*torch.cat(found, -1))


def endless_value(
    evidence: Evidence, policy: Decisions, gamma: float, updates: int, report: OnProgress
) -> float:
    """From the start states, with no horizon: a step that is cut off is bootstrapped like any other."""
    critics = _Critics(Countdown(evidence, gamma, None), None, [policy], 1, ENDLESS_HIDDEN)
    critics.fit(whole_counts(evidence), updates, ENDLESS_HORIZONS, report)
    parts = (each[None] for each in critics.networks.parts(evidence.starts))
    return torch.cat([critics.chosen(rows, torch.ones_like(rows)) for rows in parts], -1).mean().item()


class _Critics:
    """Q(s, a, steps left). Rows and steps left are [members, rows].

    It is told how an action differs from the logger's mean in that state. Given the action itself, it would
    credit it with the effect of the states in which the logger takes it.
    """

    def __init__(
        self,
        countdown: Countdown,
        behaviour: Behaviour | None,
        policies: Sequence[Decisions],
        members: int,
        hidden: int,
    ) -> None:
        self.countdown, self.evidence = countdown, (evidence := countdown.evidence)
        self.now, self.next = (
            torch.cat([getattr(each, name) for each in policies]) for name in ("now", "next")
        )
        # Where each member's policy begins in those.
        self.offsets = torch.arange(members)[:, None] % len(policies) * len(evidence)
        codes = evidence.encoded(evidence.actions)
        # Each with the mean encoded action after it.
        self.states, self.next_states = (
            torch.hstack(
                [states, behaviour.mean_codes(states, masks) if behaviour else codes.mean(0).expand_as(codes)]
            )
            for states, masks in (
                (evidence.states, evidence.masks),
                (evidence.next_states, evidence.next_masks),
            )
        )
        self.networks = Networks(members, self.states.shape[1] + countdown.features.shape[1], hidden, 1)

    @torch.enable_grad()
    def fit(self, counts: Tensor, updates: int, horizons: int, report: OnProgress) -> None:
        networks, evidence, countdown = self.networks, self.evidence, self.countdown
        target, descent = deepcopy(networks).requires_grad_(False), Descent(networks, updates)
        weights, lagged = ([weight.detach() for weight in each.parameters()] for each in (networks, target))
        for update, rows in enumerate(batches(evidence, counts, updates)):
            left = countdown.drawn(rows)
            wanted = (self.targets(target, rows, left) - take(countdown.base, left)) / countdown.unit
            outputs = self._outputs(networks, take(self.states, rows), take(evidence.actions, rows), left)
            descent.step((outputs - wanted.float()).square() * take(countdown.weights, rows))
            torch._foreach_lerp_(
                lagged, weights, min((horizons * countdown.depth + SPARE_STEPS) / updates, 1)
            )
            report(update / updates)
        networks.requires_grad_(False)

    def logged(self, rows: Tensor, left: Tensor) -> Tensor:
        return self._values(self.networks, self.states[rows], self.evidence.actions[rows], left)

    def chosen(self, rows: Tensor, left: Tensor) -> Tensor:
        return self._values(self.networks, self.states[rows], self.now[self.offsets + rows], left)

    def targets(self, networks: Networks, rows: Tensor, left: Tensor) -> Tensor:
        evidence, after = self.evidence, take(self.countdown.after, left)
        states, actions = take(self.next_states, rows), take(self.next, self.offsets + rows)
        following = self._values(networks, states, actions, after * ~take(evidence.terminated, rows))
        return take(evidence.rewards, rows) + self.countdown.gamma * following

    def _outputs(self, networks: Networks, states: Tensor, actions: Tensor, left: Tensor) -> Tensor:
        own, mean_codes = states.tensor_split([self.evidence.states.shape[1]], -1)
        codes = ACTION_SCALE * (self.evidence.encoded(actions) - mean_codes)
        inputs = own, codes, take(self.countdown.features, left)
        return networks(torch.cat(inputs, -1))[..., 0]

    def _values(self, networks: Networks, states: Tensor, actions: Tensor, left: Tensor) -> Tensor:
        countdown, outputs = self.countdown, self._outputs(networks, states, actions, left)
        values = take(countdown.base, left) + countdown.unit * outputs.double()
        return values.clamp(take(countdown.lowest, left), take(countdown.highest, left))
