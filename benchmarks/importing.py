"""The time and memory of `offpath data import`, by format and size. Prints a table."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.csv

SIZES = (1_000_000, 10_000_000)
# Hopper's sizes.
OBSERVATIONS, ACTIONS, EPISODE_STEPS = 11, 3, 200
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def write(path: Path, steps: int) -> int:
    """Returns the size of the data as float32."""
    names = [*(f"obs_{i}" for i in range(OBSERVATIONS)), *(f"action_{i}" for i in range(ACTIONS)), "reward"]
    numbers = np.random.default_rng(0).standard_normal((steps, len(names)), np.float32)
    ends = np.arange(steps) % EPISODE_STEPS == EPISODE_STEPS - 1
    table = pd.DataFrame(numbers, columns=names).assign(truncated=ends)
    if path.suffix == ".npz":
        observations, actions, rewards = np.split(numbers, [OBSERVATIONS, -1], axis=1)
        np.savez(path, observations=observations, actions=actions, rewards=rewards, timeouts=ends)
    elif path.suffix == ".csv":
        # Pandas' own writer would take minutes.
        pyarrow.csv.write_csv(pyarrow.table(table), path)
    else:
        table.to_parquet(path)
    return numbers.nbytes


def measure(suffix: str, steps: int) -> tuple[float, float, int]:
    """The seconds, the peak bytes, and the data's bytes."""
    with TemporaryDirectory() as folder:
        source = Path(folder, f"log.{suffix}")
        size = write(source, steps)
        command = [
            sys.executable,
            "-m",
            "offpath_bench",
            "data",
            "import",
            source,
            "--out",
            f"{folder}/log-v0",
        ]
        seconds, peak = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, command)]).split()
    return float(seconds), float(peak), size


def main() -> None:
    print(
        "| Format | Steps | Data, MB | Seconds | Memory above an empty import's, MB |\n|---|---|---|---|---|"
    )
    for suffix in ("csv", "parquet", "npz"):
        _, empty, _ = measure(suffix, EPISODE_STEPS)
        for steps in SIZES:
            seconds, peak, size = measure(suffix, steps)
            print(
                f"| {suffix} | {steps:,} | {size / 1e6:,.0f} | {seconds:.0f} | {(peak - empty) / 1e6:,.0f} |"
            )
    print(f"\nAn empty import takes {empty / 1e6:,.0f} MB.")


if __name__ == "__main__":
    main()
