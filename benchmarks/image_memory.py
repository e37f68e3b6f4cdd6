"""The memory that `offpath train` takes for logs of images with their next observations. Prints a table."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import minari
import numpy as np
import psutil
from gymnasium.spaces import Box, Discrete
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

FRAMES, FEW_FRAMES, SHAPE, EPISODE_STEPS = 100_000, 1000, (84, 84), 100


def write(path: Path, steps: int) -> None:
    """Noise, so that no frame repeats."""
    rng, count = np.random.default_rng(0), steps // EPISODE_STEPS
    frames = rng.integers(256, size=(count, EPISODE_STEPS + 1, *SHAPE), dtype=np.uint8)
    ends = np.arange(EPISODE_STEPS) == EPISODE_STEPS - 1
    actions, rewards = rng.integers(4, size=(count, EPISODE_STEPS)), rng.random((count, EPISODE_STEPS))
    if not path.suffix:
        path.mkdir()
        storage = MinariStorage.new(
            path / "data", Box(0, 255, SHAPE, np.uint8), Discrete(4), jpeg_encoding=False
        )
        storage.update_episodes(
            EpisodeBuffer(
                observations=seen, actions=acted, rewards=paid, terminations=ends & False, truncations=ends
            )
            for seen, acted, paid in zip(frames, actions, rewards, strict=True)
        )
        storage.update_metadata({"dataset_id": "frames-v0", "minari_version": minari.__version__})
        return
    arrays: dict[str, Any] = {
        "observations": frames[:, :-1].reshape(-1, *SHAPE),
        "next_observations": frames[:, 1:].reshape(-1, *SHAPE),
        "actions": actions.ravel(),
        "rewards": rewards.ravel(),
        "timeouts": np.tile(ends, count),
    }
    if path.suffix == ".npz":
        np.savez(path, allow_pickle=False, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)


def peak_bytes(name: str, steps: int) -> int:
    """Of the command and its worker together."""
    with TemporaryDirectory() as folder:
        write(source := Path(folder, name), steps)
        flags = [
            "--algorithm",
            "discrete_bcq",
            "--discrete-actions",
            "4",
            "--updates",
            "20",
            "--device",
            "cpu",
        ]
        command = [sys.executable, "-m", "offpath_bench", "train", source, "--out", f"{folder}/run", *flags]
        process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"training on {name} failed")
    return peak


def main() -> None:
    size = (FRAMES - FEW_FRAMES) * SHAPE[0] * SHAPE[1]
    print(f"| Source | {FEW_FRAMES:,} frames, MB | {FRAMES:,} frames, MB | Growth over the frames' size |")
    print("|---|---|---|---|")
    for kind, name in {"NumPy": "log.npz", "HDF5": "log.h5", "Minari": "log-v0"}.items():
        few, many = peak_bytes(name, FEW_FRAMES), peak_bytes(name, FRAMES)
        print(f"| {kind} | {few / 1e6:,.0f} | {many / 1e6:,.0f} | {(many - few) / size:.2f} |", flush=True)


if __name__ == "__main__":
    main()
