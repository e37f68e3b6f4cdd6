"""Trust-PCL on InvertedPendulum: a lagged prior, a KL budget, a lagged end value and a clipped residual.

Expect a return of 1,000, the most there is, after a minute on one core.
"""

import torch
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.data.replay_buffers.sample_units import Sequence
from torchrl.envs import Compose, GymEnv, InitTracker, RewardSum, StepCounter
from torchrl.objectives import SoftUpdate

from offpath import KLBudgetTuner, PCLLoss


def make_env(seed: int) -> GymEnv:
    env = GymEnv("InvertedPendulum-v5").append_transform(Compose(InitTracker(), RewardSum(), StepCounter()))
    env.set_seed(seed)
    return env


def main(frames: int = 30_000, seed: int = 0) -> float:
    torch.manual_seed(seed)
    env = make_env(seed)
    loss = PCLLoss.from_specs(
        env.observation_spec,
        env.action_spec,
        hidden=(64, 64),
        temperature=0.0,
        delay_actor=True,
        delay_value=True,
        clip_residual=1.0,
    )
    updater, tuner = SoftUpdate(loss, tau=0.01), KLBudgetTuner(loss, kl_budget=0.02)
    optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)
    # Paths start at the first ten steps of each sequence; the other nine let them run their full length.
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(5000), sample_unit=Sequence(10, bootstrap=9), batch_size=32
    )

    for steps in Collector(env, loss.policy(), frames_per_batch=100, total_frames=frames):
        buffer.extend(steps)
        ended = steps["next"][steps["next", "done"].squeeze(-1)]
        tuner.step(ended["episode_reward"], ended["step_count"])
        for _ in range(10):
            out = loss(buffer.sample())
            optimizer.zero_grad()
            (out["loss_actor"] + out["loss_value"]).backward()
            optimizer.step()
            updater.step()

    env = make_env(seed + 1000)
    with torch.no_grad():
        return sum(env.rollout(1000, loss.policy())["next", "reward"].sum().item() for _ in range(5)) / 5


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"mean return: {main():.1f}")
