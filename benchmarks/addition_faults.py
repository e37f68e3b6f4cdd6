"""Where the policies of finished runs on an addition task go wrong. Prints CSV.

A case is a column's digits with the carry into it, and the solver spends one step on each of its rows. A
case is listed if the policy, without exploration, writes a wrong digit there or is slower. `sureness` is the
median chance that in training it would take the same first steps in such a column, and try nothing better.

Usage: python benchmarks/addition_faults.py RUN_FOLDER...
"""

import sys
from pathlib import Path

import pandas as pd
import torch

from offpath import envs
from offpath.envs.algorithmic import AlgorithmicEnv
from offpath.envs.curriculum import MAX_LEVEL
from offpath.envs.player import Player
from offpath_bench import load_policy
from offpath_bench.runs.folder import RunFolder

EPISODES = 2_000
# A case counts as slow from so many steps more than the solver's, on average.
SLACK = 0.1


@torch.no_grad()
def steps(folder: Path, env: AlgorithmicEnv) -> pd.DataFrame:
    """Each step belongs to the furthest column that the head has reached."""
    player, found = Player(load_policy(folder), env.reset()), []
    state, effects = env._episodes, env._effects
    playing, column = torch.ones(EPISODES, dtype=torch.bool), state["column"]
    while playing.any():
        action, column = player.act(env._observe(state)), column.maximum(state["column"])
        # Actions that write nothing have the same effect whatever their symbol.
        alike = (effects == effects[action, None]).all(-1)
        changes, reward = env._advance(state, action)
        step = {
            "episode": range(EPISODES),
            "column": column,
            "wrong": reward == -0.5,
            "chance": (player.memory["logits"].softmax(-1) * alike).sum(-1),
        }
        found.append(pd.DataFrame(step)[(playing & (column < state["length"])).numpy()])
        state = state | changes
        playing &= ~state["done"]
    return pd.concat(found, ignore_index=True)


def cases(env: AlgorithmicEnv) -> pd.DataFrame:
    found = []
    for episode, grid in enumerate(env._episodes["symbols"]):
        carry = 0
        for column, digits in enumerate(grid.T.tolist()):
            found.append((episode, column, "+".join(map(str, digits)), carry))
            carry = (sum(digits) + carry) // env.base
    return pd.DataFrame(found, columns=["episode", "column", "digits", "carry"])


def faults(folder: Path) -> pd.DataFrame:
    env = getattr(envs, RunFolder(folder).stored_run().task.name)(EPISODES, level=MAX_LEVEL, curriculum=False)
    env.set_seed(0)
    taken = steps(folder, env)
    is_first = taken.groupby(["episode", "column"]).cumcount() < env.rows
    visits = taken.assign(chance=taken["chance"].where(is_first, 1)).groupby(
        ["episode", "column"], as_index=False
    )
    columns = visits.agg(steps=("wrong", "size"), wrong=("wrong", "any"), chance=("chance", "prod")).merge(
        cases(env)
    )
    columns["chance"] = columns["chance"].where(columns["wrong"] | (columns["steps"] > env.rows))
    table = columns.groupby(["digits", "carry"]).agg(
        columns=("steps", "size"),
        wrong=("wrong", "sum"),
        steps=("steps", "mean"),
        sureness=("chance", "median"),
    )
    return pd.concat(
        {folder.name: table[(table["wrong"] > 0) | (table["steps"] > env.rows + SLACK)]}, names=["run"]
    )


if __name__ == "__main__":
    print(pd.concat(faults(Path(each)) for each in sys.argv[1:]).to_csv(float_format="%.4g"), end="")
