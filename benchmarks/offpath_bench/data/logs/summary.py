"""What is in a source, as plain data."""

from dataclasses import asdict
from typing import Any

import numpy as np

from offpath_bench.data.logs.dataset import Logs


def summarize(logs: Logs) -> dict[str, Any]:
    """Steps, lengths and returns count each step, the dropped ones too, except `training_mean_return`."""
    steps, returns = logs.steps, logs.steps.returns()
    terminated, dropped = int(steps.terminated.sum()), int(steps.dropped.sum())
    ranges = _ranges(logs.encoding.encoded_names(logs.observation_names), steps.observations)
    observations = [each for column, each in enumerate(ranges) if column not in steps.images]
    actions = _ranges(action_columns(logs), steps.actions.reshape(len(steps.actions), -1))
    columns = [*observations, *actions, *_ranges(["reward"], steps.rewards[:, None]) * logs.has_reward]
    inputs = zip(logs.observation_names, logs.encoding.inputs, strict=False)
    return {
        "ledger": logs.ledger.as_json(),
        "steps": len(steps.rewards),
        "episodes": len(returns),
        "terminated": terminated,
        "truncated": len(returns) - terminated,
        "dropped": dropped,
        "transitions": len(steps.rewards) - dropped,
        "has_reward": logs.has_reward,
        "training_mean_return": logs.ledger.transitions.reward / int(steps.kept()[1].sum()),
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "min_return": float(returns.min()),
        "max_return": float(returns.max()),
        "mean_length": float(steps.lengths.mean()),
        "min_length": int(steps.lengths.min()),
        "max_length": int(steps.lengths.max()),
        "action_space": {**asdict(logs.spaces.actions), "from": logs.actions_from},
        "action_labels": [list(each) for each in logs.encoding.choices] or None,
        "action_mask": logs.mask_names or None,
        "categories": {name: list(each.categories) for name, each in inputs if each.categories},
        "groups": None if steps.groups is None else int(steps.groups.max()) + 1,
        "has_propensities": steps.propensities is not None,
        "observations": observations,
        "images": {ranges[column]["name"]: list(shape) for column, shape in logs.spaces.images},
        "actions": actions,
        "constant_columns": [each["name"] for each in columns if each["min"] == each["max"]],
        "ignored_columns": logs.ignored,
        "warnings": logs.warnings,
    }


def action_columns(logs: Logs) -> list[str]:
    """Names for the stored actions, which are one index where the user's have labels."""
    return [f"choice of {', '.join(logs.action_names)}"] if logs.encoding.choices else logs.action_names


def _ranges(names: list[str], values: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"name": name, "min": low, "max": high}
        for name, low, high in zip(names, values.min(0).tolist(), values.max(0).tolist(), strict=True)
    ]
