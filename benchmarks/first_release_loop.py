"""The benchmark's work as the first release did it, imported from a checkout of that release."""

import json
import sys
from importlib import import_module
from typing import Any


def first(name: str) -> Any:
    return import_module(f"offpath_bench.{name}")


def prepare(work: str, options: dict[str, Any], measurement: dict[str, Any], seeds: int) -> Any:
    cpu = first("simulation.episodes").CPU
    cell = {"bcq": ("bcq", "Hopper-v5", "random"), "pcl iteration": ("pcl", "Reverse", "online")}
    runs = first("speed.contests").planned(
        *cell.get(work, ("bcq", "HalfCheetah-v5", "random")), options, **measurement
    )
    if dataset := runs[0].cell.dataset:
        first("execution.make_dataset").ensure_dataset(dataset, lambda share: None, 1e9)
    team = first("training.team").Team(runs[:seeds], cpu)
    if work != "evaluation":
        return team.iterate
    evaluation = first("training.evaluation")
    measured = [(each.run, evaluation.policy_of(each.run), each._snapshot(0, {})) for each in team.learners]
    return lambda: [evaluation._measure(*each) for each in measured]


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    checkout = asked.pop("checkout")
    sys.path[:1] = [f"{checkout}/components", f"{checkout}/benchmarks"]
    first("base.devices").use_one_thread()
    answers, sys.stdout = sys.stdout, sys.stderr
    once = prepare(**asked)
    print("first release", file=answers, flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            once()
        print(file=answers, flush=True)
