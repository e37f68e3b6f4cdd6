"""The saved states of one training, from which it goes on after a kill."""

import hashlib
import io
import shutil
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from offpath_bench.support.files import checksum, replacing, require_format

FORMAT_VERSION = 1
KEPT = 2
# A large replay is saved less often than asked, so that saving takes at most this share of the time.
MAX_TIME_SHARE = 0.05


class Checkpoints:
    """Files named by their number and their checksum, holding tensors and plain data alone."""

    def __init__(self, folder: Path, interval: float) -> None:
        self.folder, self.interval = folder, interval
        self.due_at = time.monotonic() + interval

    def is_due(self) -> bool:
        return time.monotonic() >= self.due_at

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
                require_format(path, state.pop("format_version"), FORMAT_VERSION)
                return state
            warnings.warn(f"{path} is damaged; the training goes on from before it", stacklevel=1)
            path.unlink()
        return None

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob(f"{'[0-9]' * 9}-*.pt"))
