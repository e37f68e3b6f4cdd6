"""PCL on CartPole, with a Collector and a SliceSampler.

Expect a return of about 300 to 500, the most there is, in under a minute on one core.
"""

import torch
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.envs import GymEnv, InitTracker

from offpath import PCLLoss


def make_env(seed: int) -> GymEnv:
    env = GymEnv("CartPole-v1").append_transform(InitTracker())
    env.set_seed(seed)
    return env


def main(frames: int = 30_000, seed: int = 0) -> float:
    torch.manual_seed(seed)
    env = make_env(seed)
    loss = PCLLoss.from_specs(env.observation_spec, env.action_spec, hidden=(64, 64), temperature=0.1)
    optimizer = torch.optim.Adam(loss.parameters(), lr=3e-3)
    # With `span`, a slice may start at any step, so the ends of episodes are sampled as often as the rest.
    sampler = SliceSampler(slice_len=20, strict_length=False, span=(False, True), output_layout="batch_time")
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(frames), sampler=sampler, batch_size=640)

    for steps in Collector(env, loss.policy(), frames_per_batch=200, total_frames=frames):
        buffer.extend(steps)
        for _ in range(10):
            out = loss(buffer.sample())
            optimizer.zero_grad()
            (out["loss_actor"] + out["loss_value"]).backward()
            optimizer.step()

    env = make_env(seed + 1000)
    with torch.no_grad():
        return sum(env.rollout(500, loss.policy())["next", "reward"].sum().item() for _ in range(5)) / 5


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"mean return: {main():.1f}")
