"""`offpath speed` on a CPU, with the first release as a further route. `make speed` runs it.

Usage: python benchmarks/against_first_release.py CHECKOUT D3RLPY_PYTHON
"""

import sys
from pathlib import Path
from typing import Any

from offpath_bench.speed.benchmark import EVALUATIONS, run_benchmark
from offpath_bench.speed.rival import rival
from offpath_bench.support.devices import use_one_thread

HERE = Path(__file__).parent


def first_release(work: str, options: dict[str, Any]) -> Any:
    if work not in ("bcq", "pcl iteration", "evaluation"):
        return None
    _, seeds, measurement = EVALUATIONS["five seeds" if options["hidden"] else "paper"]
    if work != "evaluation":
        seeds, measurement = 1, {}
    settings = {"work": work, "options": options, "measurement": measurement, "seeds": seeds}
    return rival(Path(sys.executable), HERE / "first_release_loop.py", checkout=sys.argv[1], **settings)


if __name__ == "__main__":
    use_one_thread()
    run_benchmark(HERE, "cpu", 10, 1_000_000, Path(sys.argv[2]), other=first_release)
