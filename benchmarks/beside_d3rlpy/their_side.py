"""d3rlpy's side of learners.py. A script for another Python: it imports nothing of Offpath.

It trains, and then answers each line of observations on standard input with a line of actions.
"""

import json
import os
import sys
from typing import Any

import d3rlpy
import numpy as np
import torch

# The BCQ paper's. Its default of 100 makes an update several times as costly as ours.
CANDIDATES = 10


def episodes(steps: Any) -> list[d3rlpy.dataset.Episode]:
    seen, actions, rewards = steps["observation"], steps["action"], steps["next.reward"]
    following, terminated = steps["next.observation"], steps["next.terminated"].ravel()
    found = []
    for rows in np.split(np.arange(len(seen)), np.flatnonzero(steps["next.done"])[:-1] + 1):
        last = rows[-1]
        observations = seen[rows]
        if not terminated[last]:
            # Of a cut episode's last row, d3rlpy reads only the observation.
            observations, rows = np.vstack([observations, following[last]]), np.append(rows, last)
        taken = actions[rows].reshape(len(rows), -1)
        found.append(d3rlpy.dataset.Episode(observations, taken, rewards[rows], bool(terminated[last])))
    return found


def bcq(options: dict[str, Any] | None, **settings: Any) -> d3rlpy.algos.BCQConfig:
    if options:
        settings |= shared(options) | {"tau": options["target_rate"]}
        for network in ("actor", "critic", "imitator"):
            settings[f"{network}_encoder_factory"] = d3rlpy.models.VectorEncoderFactory(options["hidden"])
            settings[f"{network}_learning_rate"] = options["learning_rate"]
    return d3rlpy.algos.BCQConfig(n_action_samples=CANDIDATES, **settings)


def discrete_bcq(options: dict[str, Any] | None) -> d3rlpy.algos.DiscreteBCQConfig:
    if not options:
        return d3rlpy.algos.DiscreteBCQConfig()
    return d3rlpy.algos.DiscreteBCQConfig(
        encoder_factory=d3rlpy.models.VectorEncoderFactory(options["hidden"]),
        learning_rate=options["learning_rate"],
        # It copies its target where ours averages.
        target_update_interval=round(1 / options["target_rate"]),
        **shared(options),
    )


def cql(options: dict[str, Any], **settings: Any) -> d3rlpy.algos.CQLConfig:
    return d3rlpy.algos.CQLConfig(
        actor_encoder_factory=d3rlpy.models.VectorEncoderFactory(options["hidden"]),
        critic_encoder_factory=d3rlpy.models.VectorEncoderFactory(options["hidden"]),
        critic_learning_rate=options["learning_rate"],
        actor_learning_rate=options["actor_learning_rate"],
        temp_learning_rate=options["actor_learning_rate"],
        # Keeps the penalty's weight fixed, as ours is.
        alpha_learning_rate=0,
        conservative_weight=options["conservative_weight"],
        n_action_samples=options["num_candidates"],
        tau=options["target_rate"],
        **shared(options),
        **settings,
    )


CONFIGS: dict[str, Any] = {"bcq": bcq, "discrete_bcq": discrete_bcq, "cql": cql}


def shared(options: dict[str, Any]) -> dict[str, Any]:
    scaler = d3rlpy.preprocessing.StandardObservationScaler() if options["standardize_observations"] else None
    return {"batch_size": options["batch_size"], "gamma": options["gamma"], "observation_scaler": scaler}


def main() -> None:
    # d3rlpy logs to standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    asked = json.loads(sys.argv[1])
    torch.set_num_threads(1)
    d3rlpy.seed(asked["seed"])
    choices, options, steps = asked.get("choices"), asked["options"], np.load(asked["steps"])
    dataset = d3rlpy.dataset.ReplayBuffer(
        d3rlpy.dataset.InfiniteBuffer(),
        episodes=episodes(steps),
        action_space=d3rlpy.ActionSpace.DISCRETE if choices else d3rlpy.ActionSpace.CONTINUOUS,
        action_size=choices,
    )
    assert dataset.transition_count == len(steps["action"])
    settings = {}
    if not choices:
        settings["action_scaler"] = d3rlpy.preprocessing.MinMaxActionScaler(*map(np.array, asked["bounds"]))
    algorithm = CONFIGS[asked["algorithm"]](options, **settings).create("cpu:0")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algorithm.fit(dataset, n_steps=asked["updates"], n_steps_per_epoch=asked["updates"], **quiet)
    for line in sys.stdin:
        actions = algorithm.predict(np.array(json.loads(line), np.float32))
        print(json.dumps(actions.tolist()), file=answers, flush=True)


if __name__ == "__main__":
    main()
