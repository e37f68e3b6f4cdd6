"""Anchored PCL on a fixed batch of random play on CartPole.

Expect a return of about 150 to 220, where the data has 22, after half a minute on one core.
"""

import torch
from torchrl.data import SliceSampler, TensorDictReplayBuffer, TensorStorage
from torchrl.envs import GymEnv
from torchrl.objectives import SoftUpdate

from offpath import AnchoredPCLLoss


def main(updates: int = 2000, steps: int = 20_000, seed: int = 0) -> float:
    torch.manual_seed(seed)
    env = GymEnv("CartPole-v1")
    env.set_seed(seed)
    data = env.rollout(steps, break_when_any_done=False)
    # With `span`, a slice may start at any step, so the ends of episodes are sampled as often as the rest.
    sampler = SliceSampler(slice_len=12, strict_length=False, span=(False, True), output_layout="batch_time")
    buffer = TensorDictReplayBuffer(storage=TensorStorage(data), sampler=sampler, batch_size=240)

    loss = AnchoredPCLLoss.from_specs(env.observation_spec, env.action_spec, hidden=(64, 64))
    updater = SoftUpdate(loss, tau=0.02)
    optimizer = torch.optim.AdamW(loss.parameter_groups(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)

    for _ in range(updates):
        out = loss(buffer.sample())
        optimizer.zero_grad()
        (out["loss_actor"] + out["loss_value"] + out["loss_behaviour"]).backward()
        optimizer.step()
        scheduler.step()
        updater.step()

    with torch.no_grad():
        return sum(env.rollout(500, loss.policy())["next", "reward"].sum().item() for _ in range(5)) / 5


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"mean return: {main():.1f}")
