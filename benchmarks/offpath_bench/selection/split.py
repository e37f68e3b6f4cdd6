"""The episodes that train the candidates, those that choose among them, and those that judge the choice."""

import numpy as np

from offpath_bench.data.logs.dataset import Steps
from offpath_bench.support.errors import UserError
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.wording import counted

PARTS = ("training", "choice", "verdict")
CHOICE_SHARE, VERDICT_SHARE = 0.2, 0.3


def split_episodes(steps: Steps, seed: int) -> np.ndarray:
    """The name of each episode's part. A group stays whole."""
    units = steps.units
    count = int(units.max()) + 1
    if count < len(PARTS):
        raise UserError(
            f"choosing a policy needs separate episodes to train, to choose and to judge, and the logs have "
            f"only {counted(count, 'episode' if steps.groups is None else 'group')}. If they are long, cut "
            "them with --time-limit, and leave their ids out with --column episode= or --column group="
        )
    choice, verdict = (max(round(share * count), 1) for share in (CHOICE_SHARE, VERDICT_SHARE))
    names = np.repeat(PARTS, [count - choice - verdict, choice, verdict])
    return np.random.default_rng(stream_seed(seed, "split")).permutation(names)[units]
