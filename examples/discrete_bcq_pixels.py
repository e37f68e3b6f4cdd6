"""Discrete BCQ learns to catch a falling ball from the screen alone, with the logs of a poor player.

It takes about two minutes on one core, and docs/images.md has the figures to expect.
"""

import sys
from collections.abc import Callable

import numpy as np
import torch

import offpath_bench as ob

CELLS, CELL_PIXELS = 9, 4
# From the screens, and the ball's lead over the paddle in cells, to 0 for left, 1 to stay or 2 for right.
Player = Callable[[np.ndarray, np.ndarray], np.ndarray]


def play(player: Player, games: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Arrays of [games, steps]. The ball sways as it falls, and a catch on the last step pays 1."""
    ball, paddle = rng.integers(CELLS, size=(2, games))
    steps, each = [], np.arange(games)
    for height in range(CELLS - 1):
        cells = np.zeros((games, CELLS, CELLS))
        cells[each, height, ball] = cells[each, -1, paddle] = 235
        screens = cells.repeat(CELL_PIXELS, 1).repeat(CELL_PIXELS, 2)
        screens = (screens + rng.integers(20, size=screens.shape)).astype(np.uint8)
        action = player(screens, ball - paddle)
        paddle = np.clip(paddle + action - 1, 0, CELLS - 1)
        steps.append((screens, action, (ball == paddle) * float(height == CELLS - 2)))
        ball = np.clip(ball + rng.choice([-1, 0, 1], games, p=[0.15, 0.7, 0.15]), 0, CELLS - 1)
    names = ("observations", "actions", "rewards")
    return {name: np.stack(own, 1) for name, own in zip(names, zip(*steps, strict=True), strict=True)}


def main(updates: int = 3000, games: int = 2000, seed: int = 0) -> dict[str, float | str]:
    rng = np.random.default_rng(seed)

    def poor_player(screens: np.ndarray, lead: np.ndarray) -> np.ndarray:
        """It follows the ball a fifth of the time. Otherwise it acts at random, mostly by staying put."""
        careless = rng.choice(3, len(lead), p=[0.2, 0.6, 0.2])
        return np.where(rng.random(len(lead)) < 0.2, np.sign(lead) + 1, careless)

    def caught(player: Player) -> float:
        return float(play(player, games, rng)["rewards"].sum(1).mean())

    reading = {"discrete_actions": 3, "time_axis": 1, "ends": "terminal"}
    logs, new_logs = (ob.load_logs(play(poor_player, games, rng), **reading) for _ in range(2))
    found: dict[str, float | str] = {"the logs' player": caught(poor_player)}
    for algorithm in ("bc", "discrete_bcq"):
        options = {"hidden": [64], "batch_size": 64} | ({} if algorithm == "bc" else {"target_rate": 0.02})
        run = ob.train(logs, algorithm, updates=updates, options=options, seed=seed)
        found[algorithm] = caught(
            lambda screens, _, run=run: run.predict({"observations": screens})["actions"].to_numpy()
        )
    estimate = ob.evaluate(run, new_logs, gamma=1.0).iloc[0]
    return (
        found | estimate[["value", "value_low", "value_high", "verdict"]].add_prefix("estimated ").to_dict()
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, figure in main(seed=int(sys.argv[1]) if sys.argv[1:] else 0).items():
        print(f"{name}: {figure}" if isinstance(figure, str) else f"{name}: {figure:.3f}")
