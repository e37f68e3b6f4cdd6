"""What is in a source, as plain data."""

from dataclasses import asdict
from typing import Any

import numpy as np

from offpath_bench.data.logs.dataset import Logs


def summarize(logs: Logs) -> dict[str, Any]:
    """Steps, lengths and returns count every stored row, the dropped ones too."""
    steps, returns = logs.steps, logs.steps.returns()
    terminated, dropped = int(steps.terminated.sum()), int(steps.dropped.sum())
    observations = _ranges(logs.observation_names, steps.observations)
    actions = _ranges(logs.action_names, steps.actions.reshape(len(steps.actions), -1))
    columns = [*observations, *actions, *_ranges(["reward"], steps.rewards[:, None])]
    return {
        "steps": len(steps.rewards),
        "episodes": len(returns),
        "terminated": terminated,
        "truncated": len(returns) - terminated,
        "dropped": dropped,
        "transitions": len(steps.rewards) - dropped,
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "min_return": float(returns.min()),
        "max_return": float(returns.max()),
        "mean_length": float(steps.lengths.mean()),
        "min_length": int(steps.lengths.min()),
        "max_length": int(steps.lengths.max()),
        "action_space": {**asdict(logs.spaces.actions), "from": logs.actions_from},
        "observations": observations,
        "actions": actions,
        "constant_columns": [each["name"] for each in columns if each["min"] == each["max"]],
        "ignored_columns": logs.ignored,
        "warnings": logs.warnings,
    }


def _ranges(names: list[str], values: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"name": name, "min": low, "max": high}
        for name, low, high in zip(names, values.min(0).tolist(), values.max(0).tolist(), strict=True)
    ]
