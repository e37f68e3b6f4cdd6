"""Discrete BCQ on a fixed batch of random play on CartPole.

Expect a return of about 70 to 90, where the data has 22, after half a minute on one core.
"""

import torch
from torchrl.data import TensorDictReplayBuffer, TensorStorage
from torchrl.envs import GymEnv
from torchrl.objectives import SoftUpdate

from offpath import DiscreteBCQLoss


def main(updates: int = 4000, steps: int = 20_000, seed: int = 0) -> float:
    torch.manual_seed(seed)
    env = GymEnv("CartPole-v1")
    env.set_seed(seed)
    data = env.rollout(steps, break_when_any_done=False)
    buffer = TensorDictReplayBuffer(storage=TensorStorage(data), batch_size=256)

    loss = DiscreteBCQLoss.from_specs(env.observation_spec, env.action_spec, hidden=(64, 64))
    updater = SoftUpdate(loss, tau=0.02)
    optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)

    for _ in range(updates):
        out = loss(buffer.sample())
        optimizer.zero_grad()
        (out["loss_qvalue"] + out["loss_imitation"]).backward()
        optimizer.step()
        updater.step()

    with torch.no_grad():
        return sum(env.rollout(500, loss.policy())["next", "reward"].sum().item() for _ in range(5)) / 5


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"mean return: {main():.1f}")
