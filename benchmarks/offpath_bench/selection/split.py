"""The episodes that train the candidates, those that choose among them, and those that judge the choice."""

import numpy as np

from offpath_bench.data.logs.dataset import Steps
from offpath_bench.support.errors import UserError
from offpath_bench.support.seeding import stream_seed

PARTS = ("training", "choice", "verdict")
CHOICE_SHARE, VERDICT_SHARE = 0.2, 0.3


def split_episodes(steps: Steps, seed: int) -> np.ndarray:
    """The name of each episode's part. A group stays whole."""
    units = steps.units
    count = units.max() + 1
    if count < len(PARTS):
        raise UserError(
            f"choosing a policy needs separate episodes to train, to choose and to judge, and the logs have "
            f"only {count} {'episodes' if steps.groups is None else 'groups'}. "
            "If they are long, cut them with --time-limit"
        )
    choice, verdict = (max(round(share * count), 1) for share in (CHOICE_SHARE, VERDICT_SHARE))
    names = np.repeat(PARTS, [count - choice - verdict, choice, verdict])
    return np.random.default_rng(stream_seed(seed, "split")).permutation(names)[units]
