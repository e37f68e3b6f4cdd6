"""The algorithmic tasks."""

from torch import Tensor

from offpath.envs.algorithmic import AlgorithmicEnv


class Copy(AlgorithmicEnv):
    """Write out a tape of symbols, seeing one cell at a time.

    "observation" is the symbol under the read head, 0 to 4, or 5 off the tape. "previous_action" is 20 at
    an episode's start. An action is move + 2 · (write + 2 · symbol), with move 0 for left and 1 for right.
    A right symbol earns 1. A wrong one costs 0.5 and running out of time costs 1; both end the episode.

    Examples:
        >>> env = Copy(batch_size=2, level=5)
        >>> def solve(tensordict):
        ...     action = env.action_index(move=1, write=1, symbol=tensordict["observation"])
        ...     return tensordict.set("action", action)
        >>> env.rollout(5, solve)["next", "reward"].sum((1, 2))
        tensor([5., 5.])
    """

    base = 5

    def _target(self, symbols: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return symbols[:, 0], length
