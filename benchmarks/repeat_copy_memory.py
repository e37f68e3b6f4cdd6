"""Whether the policies of finished runs on RepeatCopy read the tape again, or recite it. Prints CSV.

`solved` is the share of tapes that a policy solves, without exploration. For `solved_when_redrawn`, the
tape's symbols are drawn anew once the first copy is written, and the target stays. A policy that reads the
tape again then fails, and one that writes from memory does not.

Usage: python benchmarks/repeat_copy_memory.py RUN_FOLDER...
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from tensordict.nn import TensorDictModuleBase

from offpath.envs import RepeatCopy
from offpath.envs.player import Player
from offpath_bench import load_policy

EPISODES = 2_000
LEVELS = (2, 4, 8, 16, 30)


@torch.no_grad()
def share_solved(policy: TensorDictModuleBase, level: int, redraw: bool) -> float:
    env = RepeatCopy(EPISODES, level=level, curriculum=False)
    env.set_seed(0)
    player, state = Player(policy, env.reset()), env._episodes
    original, other = state["symbols"], env._draw_episodes()["symbols"]
    playing, solved = torch.ones(EPISODES, dtype=torch.bool), torch.zeros(EPISODES, dtype=torch.bool)
    while playing.any():
        is_redrawn = redraw & (state["written"] >= state["length"])
        state = state | {"symbols": other.where(is_redrawn[:, None, None], original)}
        state |= env._advance(state, player.act(env._observe(state)))[0]
        solved |= playing & state["solved"]
        playing &= ~state["done"]
    return float(solved.float().mean())


def shares(folder: Path) -> pd.DataFrame:
    policy = load_policy(folder)
    return pd.DataFrame(
        {
            "run": folder.name,
            "level": level,
            "solved": share_solved(policy, level, redraw=False),
            "solved_when_redrawn": share_solved(policy, level, redraw=True),
        }
        for level in LEVELS
    )


if __name__ == "__main__":
    table = pd.concat(shares(Path(each)) for each in sys.argv[1:])
    print(table.to_csv(index=False, float_format="%.4g"), end="")
