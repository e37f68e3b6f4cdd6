"""Running every contest, and writing the table."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from offpath_bench.matrix.costs import Line, Speeds, size
from offpath_bench.matrix.results.csv_files import write_csv
from offpath_bench.speed.contests import (
    BASELINE,
    DATASET_STEPS,
    HARNESS,
    PATHS,
    SEEDS_TOGETHER,
    TOGETHER,
    contest,
)
from offpath_bench.speed.large_data import measure_large_data
from offpath_bench.speed.rival import d3rlpy_bcq
from offpath_bench.speed.timing import flops, flops_per_second, interleaved
from offpath_bench.support import console

Row = dict[str, Any]

QUICK_MLP, QUICK_LSTM = {"hidden": [128, 128]}, {"hidden": [64], "batch_size": 100}
# Each loss's options in the quick matrix. The defaults are the papers'.
QUICK: dict[str, Row] = {
    "bcq": QUICK_MLP,
    "discrete_bcq": QUICK_MLP,
    "pcl": QUICK_LSTM,
    "unified_pcl": QUICK_LSTM,
}
COLUMNS = ["work", "size", "route", "milliseconds", "speedup", "gigabytes"]


def run_benchmark(out: Path, device_name: str, seconds: float, steps: int, d3rlpy: Path | None) -> None:
    out.mkdir(parents=True, exist_ok=True)
    device = torch.device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # First, since a new process's peak memory starts at its parent's.
    console.say(f"measuring a dataset of {steps:,} steps, which is made once")
    peak, sampling = measure_large_data(steps, seconds, device)
    rate = flops_per_second(seconds, device)
    console.say(f"{device}, one thread: {rate / 1e9:,.0f} GFLOP/s in a large float32 product")
    rows: list[Row] = []
    for algorithm, quick in QUICK.items():
        for name, options in {"quick": quick, "paper": {}}.items():
            console.say(f"timing {algorithm} at the {name} size")
            timed = _timed(algorithm, options, rate, seconds, device, d3rlpy)
            rows += [{"work": algorithm, "size": name, **row} for row in timed]
    Speeds(device.type, rows=_line(rows, "bcq"), episodes=_line(rows, "pcl")).save()

    for count, each in sampling.items():
        rows.append(
            {"work": "sampling", "size": f"{count} steps", "route": HARNESS, "milliseconds": 1e3 * each}
        )
    rows.append({"work": "peak memory", "size": f"{steps} steps", "route": HARNESS, "gigabytes": peak / 1e9})

    table = pd.DataFrame(rows, columns=COLUMNS).round(3)
    write_csv(table.assign(device=str(device), torch=torch.__version__), out / "speed.csv")
    console.say("")
    console.show_table(COLUMNS, table.astype("string").fillna("").itertuples(index=False), COLUMNS[3:])
    console.say(f"Table: {(out / 'speed.csv').resolve()}")


def _timed(
    algorithm: str, options: Row, rate: float, seconds: float, device: torch.device, d3rlpy: Path | None
) -> Iterator[Row]:
    torch.manual_seed(0)
    each = contest(algorithm, options, device)
    works, options = dict(each.works), each.run.cell.options
    with ExitStack() as stack:
        if d3rlpy and algorithm == "bcq":
            sizes = {f"{key}s": each.steps[key].shape[1] for key in ("observation", "action")}
            sizes |= {key: options[key] for key in ("hidden", "batch_size")}
            name, work = stack.enter_context(
                d3rlpy_bcq(d3rlpy, steps=DATASET_STEPS, device=str(device), **sizes)
            )
            works[name] = work
        times = interleaved(works, seconds, device) | {"floor": flops(works[BASELINE]) / rate}
    for route, time in times.items():
        time /= SEEDS_TOGETHER if route == TOGETHER else 1
        speedup = None if route == PATHS else times[BASELINE] / time
        yield {"route": route, "milliseconds": 1e3 * time, "speedup": speedup, "units": size(options)}


def _line(rows: list[Row], algorithm: str) -> Line:
    own = [row for row in rows if (row["work"], row["route"]) == (algorithm, HARNESS)]
    return Line.through(*((row["units"], row["milliseconds"] / 1e3) for row in own))
