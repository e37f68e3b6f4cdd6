"""The BCQ paper's tabular theory (its section 4.1), computed exactly.

Examples:
    The paper's counter-example: two states, and a batch that holds only the two best transitions.

    >>> next_state, reward = torch.tensor([[0, 1], [0, 1]]), torch.tensor([[0.0, 1.0], [0.0, 0.0]])
    >>> mdp = MDP.deterministic(next_state, reward, gamma=0.5)
    >>> batch = torch.tensor([[0, 1, 1], [1, 0, 0]])  # rows of (state, action, next state)
    >>> qvalues = q_learning(mdp, batch, constrained=True, initial_value=10.0)
    >>> policy = greedy_policy(qvalues, seen_pairs(mdp, batch))
    >>> round(total_error(mdp, batch, policy, start=0, initial_value=10.0), 9)
    0.0
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from offpath._settings import checked

__all__ = [
    "MDP",
    "batch_mdp",
    "extrapolation_error",
    "greedy_policy",
    "is_coherent",
    "q_learning",
    "seen_pairs",
    "total_error",
]

TOLERANCE = 1e-12


@dataclass(frozen=True)
class MDP:
    """`transition` and `reward` are [states, actions, next states]. A policy is [states, actions].

    A terminal state has no transitions: its rows are all 0.
    """

    transition: Tensor
    reward: Tensor
    gamma: float

    def __post_init__(self) -> None:
        checked("gamma", self.gamma, ("at least 0 and below 1", lambda x: 0 <= x < 1))
        shape = self.transition.shape
        if len(shape) != 3 or shape[0] != shape[2] or self.reward.shape != shape:
            raise ValueError(
                "transition and reward must both be [states, actions, states], "
                f"got {tuple(shape)} and {tuple(self.reward.shape)}"
            )
        object.__setattr__(self, "transition", self.transition.double())
        object.__setattr__(self, "reward", self.reward.double())
        expected = (~self.terminal).double().unsqueeze(-1)
        if (self.transition < 0).any() or not torch.allclose(self.transition.sum(-1), expected):
            raise ValueError(
                "each row of transition must be a distribution, or 0 for every action of a state"
            )

    @classmethod
    def deterministic(
        cls, next_state: Tensor, reward: Tensor, gamma: float, terminal: Tensor | None = None
    ) -> Self:
        """From tables of [states, actions], and a flag for each terminal state."""
        transition = torch.nn.functional.one_hot(next_state, len(next_state)).double()
        if terminal is not None:
            transition[terminal] = 0
        return cls(transition, reward.unsqueeze(-1).expand_as(transition), gamma)

    @property
    def terminal(self) -> Tensor:
        return self.transition.sum((1, 2)) == 0

    def qvalues(self, policy: Tensor) -> Tensor:
        """Q^π, from the linear Bellman equation."""
        reward = (self.transition * self.reward).sum(-1)
        values = torch.linalg.solve(self._bellman_matrix(policy), (policy * reward).sum(-1))
        return reward + self.gamma * self.transition @ values

    def occupancy(self, policy: Tensor, start: int) -> Tensor:
        """μ_π(s) = (1 - γ) Σ_t γ^t P(s_t = s)."""
        return (1 - self.gamma) * torch.linalg.inv(self._bellman_matrix(policy))[start]

    def _bellman_matrix(self, policy: Tensor) -> Tensor:
        if policy.shape != self.transition.shape[:2]:
            raise ValueError(
                f"policy has shape {tuple(policy.shape)}, expected {tuple(self.transition.shape[:2])}"
            )
        moves = (policy.unsqueeze(-1) * self.transition).sum(1)
        return torch.eye(len(moves), dtype=moves.dtype) - self.gamma * moves


def seen_pairs(mdp: MDP, batch: Tensor) -> Tensor:
    """Whether each (state, action) is in `batch`, whose rows are (state, action, next state)."""
    return _counts(mdp, batch).sum(-1) > 0


def is_coherent(mdp: MDP, batch: Tensor) -> bool:
    """Whether every next state in the batch is terminal, or starts a transition of the batch."""
    return bool((mdp.terminal | seen_pairs(mdp, batch).any(-1))[batch[:, 2]].all())


def batch_mdp(mdp: MDP, batch: Tensor, initial_value: float = 0.0) -> MDP:
    """M_B: the batch's frequencies. An unseen pair pays `initial_value` and ends in an added, last state."""
    counts = _counts(mdp, batch)
    pad = torch.nn.functional.pad
    transition = pad(counts / counts.sum(-1, keepdim=True).clamp(min=1), (0, 1, 0, 0, 0, 1))
    transition[:-1, :, -1] = (counts.sum(-1) == 0) & ~mdp.terminal.unsqueeze(-1)
    return MDP(transition, pad(mdp.reward, (0, 1, 0, 0, 0, 1), value=initial_value), mdp.gamma)


def extrapolation_error(mdp: MDP, batch: Tensor, policy: Tensor, initial_value: float = 0.0) -> Tensor:
    """ε(s, a) = Q^π(s, a) - Q^π_B(s, a)."""
    true = mdp.qvalues(policy)
    return true - batch_mdp(mdp, batch, initial_value).qvalues(torch.cat([policy, policy[-1:]]))[:-1]


def total_error(mdp: MDP, batch: Tensor, policy: Tensor, start: int, initial_value: float = 0.0) -> float:
    """ε^π = Σ_s μ_π(s) Σ_a π(a|s) |ε(s, a)|."""
    error = extrapolation_error(mdp, batch, policy, initial_value).abs()
    return abs(float(mdp.occupancy(policy, start) @ (policy * error).sum(-1)))


def q_learning(mdp: MDP, batch: Tensor, *, constrained: bool, initial_value: float = 0.0) -> Tensor:
    """The limit of Q-learning on `batch`, by sweeps over all of it. Unseen pairs keep `initial_value`.

    With `constrained` it is BCQL, whose maximum at the next state runs over the batch's actions only.
    """
    if constrained and not is_coherent(mdp, batch):
        raise ValueError(
            "BCQL needs a coherent batch: a next state is neither terminal nor left in the batch"
        )
    seen, frequencies = seen_pairs(mdp, batch), batch_mdp(mdp, batch).transition[:-1, :, :-1]
    considered = seen | ~seen.any(-1, keepdim=True) if constrained else torch.ones_like(seen)
    qvalues = torch.full(seen.shape, initial_value, dtype=torch.float64)
    while True:
        values = qvalues.where(considered, -torch.inf).amax(-1).where(~mdp.terminal, 0)
        updated = (frequencies * (mdp.reward + mdp.gamma * values)).sum(-1).where(seen, qvalues)
        if torch.allclose(updated, qvalues, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True):
            return updated
        qvalues = updated


def greedy_policy(qvalues: Tensor, allowed: Tensor | None = None) -> Tensor:
    """The deterministic policy that takes the best of the `allowed` actions."""
    scores = qvalues if allowed is None else qvalues.where(allowed, -torch.inf)
    return torch.nn.functional.one_hot(scores.argmax(-1), qvalues.shape[-1]).double()


def _counts(mdp: MDP, batch: Tensor) -> Tensor:
    if batch.ndim != 2 or batch.shape[1] != 3:
        raise ValueError(
            f"batch must have rows of (state, action, next state), got shape {tuple(batch.shape)}"
        )
    inside = ((batch >= 0) & (batch < torch.tensor(mdp.transition.shape))).all(-1)
    possible = inside & (mdp.transition[tuple(batch.where(inside[:, None], 0).T)] > 0)
    if not possible.all():
        row = int(possible.int().argmin())
        raise ValueError(f"row {row} of the batch, {batch[row].tolist()}, is no transition of this MDP")
    ones = torch.ones(len(batch), dtype=torch.float64)
    return torch.zeros_like(mdp.transition).index_put_(tuple(batch.T), ones, accumulate=True)
