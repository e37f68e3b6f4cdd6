"""The study's logs, worked through in processes. Each result is kept, so that it resumes."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from offpath_bench.matrix.results.csv_files import write_csv
from offpath_bench.support.devices import use_one_thread
from offpath_bench.support.files import checksum, digest, read_json, write_json
from offpath_bench.support.progress import Progress
from offpath_bench.support.workers import Ended, Job, OnProgress, run_jobs
from offpath_trust.simulated import SIMULATED, simulated_case
from offpath_trust.tabular import tabular_case

FORMAT_VERSION = 1
# Whole laps of the design. The first logs also judge a slightly worse rule.
TABULAR, WORSE = 216, 72
TUNING_TABULAR, TUNING_WORSE = 48, 24
SIMULATOR_COST = 10


@dataclass(frozen=True)
class Trial:
    # "simulated", "tabular", or "worse" for the rule of a tabular case.
    kind: str
    number: int
    tuning: bool

    def path(self, folder: Path) -> Path:
        return folder / f"{self.kind}-{self.number:03}{'-tuning' * self.tuning}.json"

    def run(self, folder: Path, report: OnProgress, slot: int) -> None:
        from offpath_trust.trial import judge_worse, select_on

        use_one_thread()
        case = (simulated_case if self.kind == "simulated" else tabular_case)(self.number, self.tuning)
        found = select_on(case) if self.kind != "worse" else judge_worse(case) if case.worse else {}
        write_json(self.path(folder), found, FORMAT_VERSION)


def work_folder() -> Path:
    """Named by the code, so that a changed method is never answered with old results."""
    packages = (Path(__file__).parents[1] / name for name in ("offpath_bench", "offpath_trust"))
    return Path(
        "results/trust", digest([checksum(path) for each in packages for path in sorted(each.rglob("*.py"))])
    )


def trials(tuning: bool) -> list[Trial]:
    tabular, worse = (TUNING_TABULAR, TUNING_WORSE) if tuning else (TABULAR, WORSE)
    counts = {"simulated": SIMULATED, "tabular": tabular, "worse": worse}
    return [Trial(kind, number, tuning) for kind, count in counts.items() for number in range(count)]


def run_trials(wanted: list[Trial], folder: Path, workers: int) -> None:
    jobs = [
        Job(
            each.path(folder).stem,
            partial(each.run, folder),
            SIMULATOR_COST if each.kind == "simulated" else 1,
        )
        for each in wanted
        if not each.path(folder).exists()
    ]
    with Progress(jobs) as progress:
        for job, event in run_jobs(jobs, workers):
            if isinstance(event, Ended):
                if event.failure:
                    raise RuntimeError(f"{job.label} failed:\n{event.failure.details}")
                progress.finish(job, "done")


def write_tables(wanted: list[Trial], folder: Path, out: Path) -> None:
    found = [read_json(each.path(folder), FORMAT_VERSION) for each in wanted]
    for name in ("verdicts", "candidates"):
        table = pd.DataFrame([row for each in found for row in each.get(name, [])])
        numbers = table.select_dtypes("float")
        write_csv(table.assign(**numbers.map(lambda value: float(f"{value:.6g}"))), out / f"{name}.csv")
