"""Running every contest, and writing the table."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from offpath_bench.matrix.costs import Line, Speeds, size
from offpath_bench.matrix.results.csv_files import write_csv
from offpath_bench.speed import contests
from offpath_bench.speed.contests import BASELINE, HARNESS, Contest, Options
from offpath_bench.speed.large_data import peak_bytes
from offpath_bench.speed.rival import D3RLPY_SCRIPT, rival
from offpath_bench.speed.timing import Work, flops, flops_per_second, interleaved
from offpath_bench.support import console
from offpath_bench.support.devices import hardware_name
from offpath_bench.training.method import Compile

Row = dict[str, Any]
# From a row's work and options to a further route, if there is one.
Rival = Callable[[str, Options], AbstractContextManager[tuple[str, Work]] | None]

# The options' defaults are the papers'.
MLP_SIZES: dict[str, Options] = {"paper": {}, "quick": {"hidden": [128, 128]}}
LSTM_SIZES: dict[str, Options] = {"paper": {}, "quick": {"hidden": [64], "batch_size": 100}}
# The networks, the seeds, and how much is measured.
EVALUATIONS: dict[str, tuple[str, int, Options]] = {
    "five seeds": ("quick", 5, {"value_pairs": 0}),
    "paper": ("paper", 1, {"value_pairs": 100, "value_steps": 1000}),
}
POPULATION = {"cpu": 5, "cuda": 30}
COLUMNS = ["work", "size", "route", "milliseconds", "speedup", "gigabytes"]


def run_benchmark(
    out: Path,
    device_name: str,
    seconds: float,
    steps: int,
    d3rlpy: Path | None,
    compile: Compile = "auto",
    other: Rival | None = None,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    device, rows = torch.device(device_name), list[Row]()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    rivals = [each for each in (d3rlpy and partial(_d3rlpy, d3rlpy, device), other) if each]

    def write() -> pd.DataFrame:
        table = pd.DataFrame(rows, columns=COLUMNS).round(3)
        facts = {"device": str(device), "torch": torch.__version__, "hardware": hardware_name(device)}
        write_csv(table.assign(**facts), out / "speed.csv")
        return table

    # First, since a new process's peak memory starts at its parent's.
    console.say(f"measuring a dataset of {steps:,} steps, which is made once")
    for route, seeds in {HARNESS: 1, "harness, a population": POPULATION[device.type]}.items():
        peak = peak_bytes(steps, seeds, device) / 1e9
        rows.append({"work": "peak memory", "size": f"{steps} steps", "route": route, "gigabytes": peak})
    rate = flops_per_second(seconds, device)
    console.say(f"{device}, one thread: {rate / 1e9:,.0f} GFLOP/s in a large float32 product")
    for work, name, make in _contests(device, compile):
        console.say(f"timing {work}, {name}")
        with ExitStack() as stack:
            contest = make(stack)
            others = [found for each in rivals if (found := each(work, contest.options))]
            contest.works |= dict(map(stack.enter_context, others))
            rows += [{"work": work, "size": name, **row} for row in _timed(contest, rate, seconds, device)]
        # So that a benchmark which is cut short leaves what it has measured.
        write()
    Speeds(device.type, rows=_line(rows, "bcq"), episodes=_line(rows, "pcl")).save()
    console.say("")
    console.show_table(COLUMNS, write().astype("string").fillna("").itertuples(index=False), COLUMNS[3:])
    console.say(f"Table: {(out / 'speed.csv').resolve()}")


def _contests(
    device: torch.device, compile: Compile
) -> Iterator[tuple[str, str, Callable[[ExitStack], Contest]]]:
    for algorithm in ("bcq", "discrete_bcq"):
        for name, options in MLP_SIZES.items():
            # One core is full with a single run of BCQ at the paper's size.
            seeds = (
                1 if (algorithm, name, device.type) == ("bcq", "paper", "cpu") else POPULATION[device.type]
            )
            yield (
                algorithm,
                name,
                partial(contests.on_transitions, algorithm, options, seeds, compile, device),
            )
    for name, options in LSTM_SIZES.items():
        yield "pcl iteration", name, partial(contests.whole_iteration, options, device)
        for algorithm in ("pcl", "unified_pcl"):
            yield algorithm, name, partial(contests.on_episodes, algorithm, options, device)
    for name, (networks, seeds, measurement) in EVALUATIONS.items():
        yield (
            "evaluation",
            name,
            partial(contests.evaluation, MLP_SIZES[networks], seeds, measurement, device),
        )


def _d3rlpy(python: Path, device: torch.device, work: str, options: Options) -> Any:
    settings = {key: options[key] for key in ("hidden", "batch_size")}
    return rival(python, D3RLPY_SCRIPT, device=str(device), **settings) if work == "bcq" else None


def _timed(contest: Contest, rate: float, seconds: float, device: torch.device) -> Iterator[Row]:
    works = contest.works
    times = interleaved(works, seconds, device) | {"floor": flops(works.get(BASELINE, works[HARNESS])) / rate}
    for route, time in times.items():
        time /= contest.members.get(route, 1)
        speedup = times[BASELINE] / time if BASELINE in times else None
        yield {"route": route, "milliseconds": 1e3 * time, "speedup": speedup, "units": size(contest.options)}


def _line(rows: list[Row], algorithm: str) -> Line:
    own = [row for row in rows if (row["work"], row["route"]) == (algorithm, HARNESS)]
    return Line.through(*sorted((row["units"], row["milliseconds"] / 1e3) for row in own))
