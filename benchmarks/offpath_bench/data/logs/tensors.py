"""Logs in TorchRL's layout."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase

from offpath_bench.data.logs.dataset import Steps


def as_tensordict(steps: Steps) -> TensorDictBase:
    """The rows that are not dropped."""
    rows, ends = steps.kept()
    terminated = steps.terminated[rows]
    outcomes = {
        "reward": steps.rewards[rows],
        "done": ends,
        "terminated": terminated,
        "truncated": ends & ~terminated,
    }
    following = {key: torch.from_numpy(value).unsqueeze(-1) for key, value in outcomes.items()}
    following["observation"] = torch.from_numpy(steps.following(rows))
    found = TensorDict(
        {"observation": steps.observations[rows], "action": steps.actions[rows], "next": following}, len(rows)
    )
    optional = {
        "action_mask": steps.action_masks,
        ("next", "action_mask"): steps.next_action_masks,
        "propensity": steps.propensities,
        "group": steps.groups,
    }
    return found.update({key: values[rows] for key, values in optional.items() if values is not None})


def as_logged_steps(rows: TensorDictBase) -> Steps:
    """Whole episodes in TorchRL's layout, as logs."""
    outcomes = (rows["next", key].flatten() for key in ("reward", "terminated", "done"))
    optional = (("next", "observation"), "action_mask", ("next", "action_mask"), "propensity", "group")
    tensors = rows["observation"], rows["action"], *outcomes, *(rows.get(key, None) for key in optional)
    arrays: list[Any] = [None if each is None else each.numpy() for each in tensors]
    return Steps(*arrays)
