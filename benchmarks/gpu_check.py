"""All that has to be seen on a GPU, in under eight minutes. `make gpu-check` runs it.

Each step has a time limit, and a failure stops no other. The logs, the tables and `summary.csv` go to one
folder. Without a GPU the same steps run at a toy size, which shows only that they still work.
"""

import argparse
import csv
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from offpath_bench.support.devices import resolve_devices

ROOT = Path(__file__).resolve().parents[1]
MATRICES = ROOT / "benchmarks" / "studies"
# The steps that time nothing share the first stretch, and the benchmark has the GPU to itself.
SHARED_SECONDS, BENCHMARK_SECONDS = 200, 260
# For a step that is cut off to save its checkpoints.
GRACE_SECONDS = 5


@dataclass(frozen=True)
class Step:
    name: str
    # Those of Python.
    arguments: list[str]
    seconds: float


def stages(device: str, out: Path) -> list[list[Step]]:
    """The steps of a stage run at the same time."""
    is_toy = device == "cpu"

    def offpath(name: str, seconds: float, *arguments: object) -> Step:
        shared = ["--device", device, "--out", out / name]
        command = ["benchmarks/toy_speed.py"] if is_toy and name == "speed" else ["-m", "offpath_bench"]
        return Step(name, [*command, *map(str, [*arguments, *shared])], seconds)

    tests = ["-m", "pytest", "-q", "-m", "gpu", *(["tests/bench/test_engines.py"] if is_toy else ["-n", "6"])]
    toy = MATRICES / "gpu_check_toy.toml"
    benchmark = ["--seconds", 0, "--compile", "off"] if is_toy else ["--seconds", 1]
    return [
        [
            Step("tests", tests, SHARED_SECONDS),
            offpath("quick", SHARED_SECONDS, "run", toy if is_toy else "quick"),
            offpath("paper_size", SHARED_SECONDS, "run", toy if is_toy else MATRICES / "gpu_check.toml"),
        ],
        [offpath("speed", BENCHMARK_SECONDS, "speed", "--dataset-steps", 1000, *benchmark)],
    ]


def run(step: Step, out: Path) -> dict[str, object]:
    started = time.monotonic()
    with (out / f"{step.name}.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *step.arguments], cwd=ROOT, stdout=log, stderr=log, start_new_session=True
        )
        try:
            outcome = "passed" if process.wait(step.seconds) == 0 else "failed"
        except subprocess.TimeoutExpired:
            outcome = "cut off"
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    print(f"{step.name}: {outcome}", flush=True)
    return {"step": step.name, "outcome": outcome, "seconds": round(time.monotonic() - started)}


def check(planned: list[list[Step]], out: Path) -> bool:
    """Whether every step passed."""
    out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        rows = [row for stage in planned for row in pool.map(lambda step: run(step, out), stage)]
    with (out / "summary.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return all(row["outcome"] == "passed" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results", time.strftime("gpu-check-%Y%m%d-%H%M%S")))
    folder, (chosen, *_) = parser.parse_args().out.resolve(), resolve_devices("auto")
    print(f"On {chosen}{', at a toy size' * (chosen == 'cpu')}; results go to {folder}", flush=True)
    # Neither a toy's speeds nor its datasets belong in the user's cache.
    if chosen == "cpu":
        os.environ["OFFPATH_CACHE_DIR"] = str(folder / "cache")
    sys.exit(not check(stages(chosen, folder), folder))
