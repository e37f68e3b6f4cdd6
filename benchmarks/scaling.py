"""How a PCL update's time and memory grow with the batch and with the path length. Prints a table."""

import time
from itertools import product

import torch
from tensordict import TensorDictBase

from offpath import PCLLoss
from offpath.envs import Copy

# The paper's batch and path length, and ten times each.
EPISODES, PATH_LENGTHS = (400, 4000), (10, 100)
# Longer than any path, so that none is cut short by the batch's end.
STEPS = 128
REPEATS = 5


def seconds(loss: PCLLoss, batch: TensorDictBase) -> float:
    started = time.process_time()
    out = loss(batch)
    (out["loss_actor"] + out["loss_value"]).backward()
    return time.process_time() - started


def saved_bytes(loss: PCLLoss, batch: TensorDictBase) -> int:
    """The memory that the forward pass keeps for the backward one."""
    storages = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss(batch)
    return sum(storage.nbytes() for storage in storages.values())


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| Network | Steps in the batch | d | Time, ms | Memory, MB |\n|---|---|---|---|---|")
    for recurrent, episodes, path_length in product((False, True), EPISODES, PATH_LENGTHS):
        env = Copy(episodes, level=30)
        batch = env.rollout(STEPS, env.solve, break_when_any_done=False)
        loss = PCLLoss.from_specs(
            env.observation_spec, env.action_spec, hidden=(32,), recurrent=recurrent, path_length=path_length
        )
        fastest, memory = min(seconds(loss, batch) for _ in range(REPEATS)), saved_bytes(loss, batch)
        network = "LSTM" if recurrent else "MLP"
        print(
            f"| {network} | {batch.numel():,} | {path_length} | {1e3 * fastest:,.0f} | {memory / 1e6:,.0f} |"
        )


if __name__ == "__main__":
    main()
