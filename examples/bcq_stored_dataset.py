"""BCQ on a stored dataset: random play on Pendulum is written to disk, read back and learned from.

Expect a return of about -300 to -130, where random play has -1,200, after a minute or so on one core.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from tensordict import TensorDict
from torchrl.data import TensorDictReplayBuffer, TensorStorage
from torchrl.envs import GymEnv
from torchrl.objectives import SoftUpdate

from offpath import BCQLoss
from offpath.data import check_dataset


def main(updates: int = 5000, steps: int = 20_000, seed: int = 0) -> float:
    torch.manual_seed(seed)
    env = GymEnv("Pendulum-v1")
    env.set_seed(seed)
    with TemporaryDirectory() as folder:
        env.rollout(steps, break_when_any_done=False).save(Path(folder))
        data = TensorDict.load(folder).clone()

    check_dataset(data, env.action_spec)
    buffer = TensorDictReplayBuffer(storage=TensorStorage(data), batch_size=100)
    # The data holds every action, so the candidates may range further than the paper's clip of 0.5 lets them.
    loss = BCQLoss.from_specs(env.observation_spec, env.action_spec, hidden=(64, 64), latent_clip=2.0)
    # A short training needs a faster target than the paper's 0.005.
    updater = SoftUpdate(loss, tau=0.02)
    optimizer = torch.optim.Adam(loss.parameters(), lr=3e-3)

    for _ in range(updates):
        out = loss(buffer.sample())
        optimizer.zero_grad()
        (out["loss_vae"] + out["loss_qvalue"] + out["loss_actor"]).backward()
        optimizer.step()
        updater.step()

    with torch.no_grad():
        return env.rollout(2000, loss.policy(), break_when_any_done=False)["next", "reward"].sum().item() / 10


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"mean return: {main():.1f}")
