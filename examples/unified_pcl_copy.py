"""Recurrent Unified PCL on Copy, with the paper's episode replay.

Expect a return of about 31, the most there is, after a minute or so on one core.
"""

import torch
from tensordict.nn import TensorDictModuleBase
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type
from torchrl.modules import get_env_transforms_from_module

from offpath import EpisodeReplayBuffer, UnifiedPCLLoss
from offpath.envs import Copy

EPISODES, TIME_LIMIT = 100, 69


def with_memory(env: EnvBase, policy: TensorDictModuleBase) -> EnvBase:
    """The env marks each episode's start, and carries the LSTM's state from step to step."""
    return env.append_transform(get_env_transforms_from_module(policy))


def main(iterations: int = 300, seed: int = 0) -> float:
    torch.manual_seed(seed)
    env = Copy(EPISODES)
    loss = UnifiedPCLLoss.from_specs(
        env.observation_spec,
        env.action_spec,
        hidden=(64,),
        recurrent=True,
        front_padding=True,
        reduction="sum",
    )
    policy = loss.make_value_estimator(gamma=0.9).policy()
    env = with_memory(env, policy)
    optimizer = torch.optim.Adam(loss.parameters(), lr=0.01, eps=2e-4)
    buffer = EpisodeReplayBuffer(5000, alpha=0.5, batch_size=EPISODES)

    for _ in range(iterations):
        with torch.no_grad(), set_exploration_type(ExplorationType.RANDOM):
            fresh = env.rollout(TIME_LIMIT, policy, break_when_all_done=True)
        # Whole episodes start from a zero state, so the stored states are not needed.
        fresh = fresh.select(*loss.in_keys, strict=False).exclude("recurrent_state_h", "recurrent_state_c")
        buffer.extend(fresh)
        for batch in (fresh, buffer.sample()):
            out = loss(batch)
            optimizer.zero_grad()
            ((out["loss_actor"] + out["loss_value"]) / EPISODES).backward()
            torch.nn.utils.clip_grad_norm_(loss.parameters(), 10.0)
            optimizer.step()

    hardest = with_memory(Copy(level=30, curriculum=False), policy)
    with torch.no_grad():
        return sum(hardest.rollout(TIME_LIMIT, policy)["next", "reward"].sum().item() for _ in range(20)) / 20


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"mean return: {main():.1f}")
