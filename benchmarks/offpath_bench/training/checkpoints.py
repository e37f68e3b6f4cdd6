"""The saved states of one training, from which it goes on after a kill."""

import hashlib
import io
import shutil
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from offpath_bench.support.files import checksum, replacing, require_format
from offpath_bench.training.loop import Callback, Training

FORMAT_VERSION = 2
KEPT = 2
# A large replay is saved less often than asked, so that saving takes at most this share of the time.
MAX_TIME_SHARE = 0.05


class Checkpoints(Callback):
    """Files named by their number and their checksum, holding tensors and plain data alone.

    It comes before any other callback. `others` are those that have a state, by their names in the file.
    """

    def __init__(self, folder: Path, interval: float, others: Mapping[str, Any] | None = None) -> None:
        self.folder, self.interval, self.others = folder, interval, dict(others or {})
        self.due_at = time.monotonic() + interval

    def on_start(self, training: Training) -> None:
        with training.timing("checkpoints"):
            if state := self.latest():
                for name, part in {"training": training, **self.others}.items():
                    part.load_state_dict(state[name])

    def on_iteration(self, training: Training) -> None:
        if time.monotonic() >= self.due_at:
            self._save_all(training)

    def on_end(self, training: Training) -> None:
        if training.was_stopped:
            self._save_all(training)

    def save(self, state: Callable[[], dict[str, Any]]) -> None:
        started, earlier, content = time.monotonic(), self._files(), io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, **state()}, content)
        number = int(earlier[-1].name.partition("-")[0]) + 1 if earlier else 1
        name = f"{number:09}-{hashlib.sha256(content.getbuffer()).hexdigest()}.pt"
        with replacing(self.folder / name) as scratch:
            scratch.write_bytes(content.getbuffer())
        for old in earlier[: 1 - KEPT]:
            old.unlink()
        self.due_at = time.monotonic() + max(self.interval, (time.monotonic() - started) / MAX_TIME_SHARE)

    def latest(self) -> dict[str, Any] | None:
        for path in reversed(self._files()):
            if checksum(path) == path.stem.partition("-")[2]:
                state = torch.load(path, map_location="cpu", weights_only=True)
                if (version := state.pop("format_version")) == 1:
                    return _from_version_1(state)
                require_format(path, version, FORMAT_VERSION)
                return state
            warnings.warn(f"{path} is damaged; the training goes on from before it", stacklevel=1)
            path.unlink()
        return None

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _save_all(self, training: Training) -> None:
        parts = {"training": training, **self.others}
        with training.timing("checkpoints"):
            self.save(lambda: {name: part.state_dict() for name, part in parts.items()})

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob(f"{'[0-9]' * 9}-*.pt"))


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """There each learner held its own part of the curve, and nothing was compiled."""
    learners = state["learners"]
    for group in (group for learner in learners for group in learner["optimizer"]["param_groups"]):
        group["lr"] = float(group["lr"])
    settings = {"compiles": False, "precision": "float32", "engine": ["eager", None]}
    records = [
        {"points": each["curve"], "problem": each["problem"], "final_weights": each["final_weights"]}
        for each in learners
    ]
    return {
        "training": state | settings | {"members": learners},
        "curve": {"records": records, "waiting": state["waiting"]},
    }
