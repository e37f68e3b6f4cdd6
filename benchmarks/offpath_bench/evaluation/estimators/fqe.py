"""Fitted Q evaluation (Le et al. 2019): Q(s, a) is regressed to r + γ Q(s′, π(s′)) on the stored steps."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from offpath_bench.evaluation.evidence import Decisions, Evidence
from offpath_bench.evaluation.horizon import Horizon, geometric_sum
from offpath_bench.evaluation.networks import BATCH_SIZE, Descent, Networks, batches
from offpath_bench.support.workers import OnProgress

HIDDEN = 64
ENDLESS_HIDDEN = 128
# The target network follows fast enough for values to back up over this many horizons.
HORIZONS = 10
MIN_UPDATES = 1000
UPDATES_A_STEP = 40
PASSES = 10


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
    """Enough to back values up over the horizon, and to read the data several times."""
    return round(
        max(MIN_UPDATES, UPDATES_A_STEP * horizon.depth, PASSES * len(horizon.evidence) / BATCH_SIZE)
    )


def fit_values(
    horizon: Horizon, policies: Sequence[Decisions], counts: Tensor, updates: int, report: OnProgress
) -> Values:
    """One member for each row of `counts`: with one policy for all, or one each."""
    evidence, critics = (
        horizon.evidence,
        _Critics(horizon.evidence, horizon.gamma, horizon, policies, len(counts)),
    )
    critics.fit(counts, updates, report)
    found, left = [], horizon.left
    for part in critics.networks.parts(torch.arange(len(left))):
        rows, own_left = (each[part].expand(len(counts), -1) for each in (horizon.rows, left))
        logged, policy = critics.logged(rows, own_left), critics.chosen(rows, own_left)
        residuals = critics.targets(critics.networks, rows, own_left) - logged
        # Nothing is known of what follows such a row.
        is_unknown = evidence.lacks_next[rows] & (own_left > 1)
        found.append(torch.stack([policy, policy - logged, residuals * ~is_unknown]))
    return Values(*torch.cat(found, -1))


def endless_value(
    evidence: Evidence, policy: Decisions, gamma: float, updates: int, report: OnProgress
) -> float:
    """From the start states, with no horizon: a step that is cut off is bootstrapped like any other."""
    critics = _Critics(evidence, gamma, None, [policy], 1)
    critics.fit(torch.ones(1, len(evidence.starts)), updates, report)
    parts = (each[None] for each in critics.networks.parts(evidence.starts))
    return (
        torch.cat([critics.chosen(rows, torch.full(rows.shape, torch.inf)) for rows in parts], -1)
        .mean()
        .item()
    )


class _Critics:
    """Q(s, a, steps left). Rows and steps left are [members, rows].

    A row teaches Q for any number of steps left, but for the step at a time limit, which is only a last one.
    """

    def __init__(
        self,
        evidence: Evidence,
        gamma: float,
        horizon: Horizon | None,
        policies: Sequence[Decisions],
        members: int,
    ) -> None:
        self.evidence, self.gamma, self.horizon = evidence, gamma, horizon
        self.now, self.next = (
            torch.stack([getattr(each, name) for each in policies]) for name in ("now", "next")
        )
        self.owners = torch.arange(members)[:, None] % len(policies)
        self.depth = horizon.depth if horizon else 1 / (1 - gamma)
        rewards, goes_on = evidence.rewards, ~evidence.terminated
        self.is_last = evidence.lacks_next | (horizon.at_limit if horizon else False)
        usual = ~self.is_last if not self.is_last.all() else self.is_last
        final = horizon.at_limit if horizon and horizon.ends_at_limit else usual
        self.usable = ~self.is_last | final
        # The networks add to the value that a row would have if every state and action were alike.
        self.mean_reward, self.final_reward = rewards[usual].mean().item(), rewards[final].mean().item()
        self.survival = gamma * goes_on[usual].double().mean().item()
        self.lowest, self.highest = min(rewards.min().item(), 0), max(rewards.max().item(), 0)
        left = self._drawn_left(torch.arange(len(evidence)))
        surprises = rewards + gamma * (goes_on & (left > 1)) * self._base(left - 1) - self._base(left)
        # Their output is in units between a step's surprise and a return's.
        self.unit = (surprises[self.usable].square().mean() * self.depth).sqrt().clamp(min=1e-30).item()
        inputs = self._inputs(evidence.states[:1], evidence.actions[:1], left[:1]).shape[-1]
        self.networks = Networks(members, inputs, HIDDEN if horizon else ENDLESS_HIDDEN, 1)

    @torch.enable_grad()
    def fit(self, counts: Tensor, updates: int, report: OnProgress) -> None:
        networks, evidence = self.networks, self.evidence
        target, descent = deepcopy(networks).requires_grad_(False), Descent(networks, updates)
        weights, lagged = ([weight.detach() for weight in each.parameters()] for each in (networks, target))
        for update, rows in enumerate(batches(evidence, counts, updates)):
            left = self._drawn_left(rows)
            wanted = ((self.targets(target, rows, left) - self._base(left)) / self.unit).float()
            outputs = networks(self._inputs(evidence.states[rows], evidence.actions[rows], left))
            descent.step((outputs[..., 0] - wanted).square() * self.usable[rows])
            torch._foreach_lerp_(lagged, weights, min(HORIZONS * self.depth / updates, 1))
            report(update / updates)
        networks.requires_grad_(False)

    def logged(self, rows: Tensor, left: Tensor) -> Tensor:
        return self._values(self.networks, self.evidence.states[rows], self.evidence.actions[rows], left)

    def chosen(self, rows: Tensor, left: Tensor) -> Tensor:
        return self._values(self.networks, self.evidence.states[rows], self.now[self.owners, rows], left)

    def targets(self, networks: Networks, rows: Tensor, left: Tensor) -> Tensor:
        evidence, actions = self.evidence, self.next[self.owners, rows]
        following = self._values(networks, evidence.next_states[rows], actions, (left - 1).clamp(min=1))
        return evidence.rewards[rows] + self.gamma * (~evidence.terminated[rows] & (left > 1)) * following

    def _drawn_left(self, rows: Tensor) -> Tensor:
        if self.horizon is None:
            return torch.full(rows.shape, torch.inf, dtype=torch.float64)
        most = self.horizon.reach
        drawn = torch.randint(min(1 + self.horizon.ends_at_limit, most), most + 1, rows.shape)
        return drawn.masked_fill(self.is_last[rows], 1).double()

    def _base(self, left: Tensor) -> Tensor:
        before = (left.double() - 1).clamp(min=0)
        return (
            self.mean_reward * geometric_sum(self.survival, before)
            + self.survival**before * self.final_reward
        )

    def _inputs(self, states: Tensor, actions: Tensor, left: Tensor) -> Tensor:
        clock = torch.stack([2 * geometric_sum(self.gamma, left) / self.depth - 1, 2 / left, left == 1], -1)
        return torch.cat([states, self.evidence.encoded(actions), clock.float()], -1)

    def _values(self, networks: Networks, states: Tensor, actions: Tensor, left: Tensor) -> Tensor:
        values = self._base(left) + self.unit * networks(self._inputs(states, actions, left))[..., 0].double()
        # No return lies outside these, which keeps a runaway in check.
        steps = geometric_sum(self.gamma, left.double())
        return values.clamp(self.lowest * steps, self.highest * steps)
