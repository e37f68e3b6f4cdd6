"""d3rlpy's BCQ with the paper's settings. A script for another Python: it imports nothing of Offpath.

It takes as many updates as each line of standard input says, and answers with a line.
"""

import json
import os
import sys

# As Hopper has.
OBSERVATIONS, ACTIONS = 11, 3


def main() -> None:
    # d3rlpy logs to standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import d3rlpy
    import numpy as np
    import torch

    torch.set_num_threads(1)
    asked, random = json.loads(sys.argv[1]), np.random.default_rng(0)
    steps, device = 10_000, asked["device"]
    dataset = d3rlpy.dataset.MDPDataset(
        observations=random.standard_normal((steps, OBSERVATIONS), np.float32),
        actions=random.uniform(-1, 1, (steps, ACTIONS)).astype(np.float32),
        rewards=random.standard_normal(steps, np.float32),
        terminals=np.arange(steps) % 100 == 99,
    )
    wide, narrow = (
        d3rlpy.models.VectorEncoderFactory(asked["hidden"] or each) for each in ([750, 750], [400, 300])
    )
    algorithm = d3rlpy.algos.BCQConfig(
        imitator_encoder_factory=wide,
        actor_encoder_factory=narrow,
        critic_encoder_factory=narrow,
        batch_size=asked["batch_size"],
        # Its default is 100.
        n_action_samples=10,
    ).create("cpu:0" if device == "cpu" else device)
    algorithm.build_with_dataset(dataset)
    print("d3rlpy", d3rlpy.__version__, file=answers, flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            algorithm.update(dataset.sample_transition_batch(asked["batch_size"]))
        print(file=answers, flush=True)


if __name__ == "__main__":
    main()
