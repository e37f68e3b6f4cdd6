"""`python -m offpath_trust`, from the repository's root."""

import argparse
import os
from pathlib import Path

from offpath_bench.support.devices import default_workers
from offpath_trust.sections import refreshed
from offpath_trust.study import run_trials, trials, work_folder, write_tables

PAGE, TABLES = Path("docs/estimates.md"), Path("benchmarks/studies/trust")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure how far to trust select and evaluate. It resumes.")
    parser.add_argument("--tuning", action="store_true", help="use other logs, and print the tables")
    parser.add_argument("--workers", type=int, default=default_workers(["cpu"]))
    arguments = parser.parse_args()
    os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")
    work = work_folder()
    wanted, tables = trials(arguments.tuning), work if arguments.tuning else TABLES
    run_trials(wanted, work, arguments.workers)
    write_tables(wanted, work, tables)
    text = refreshed(PAGE.read_text("utf-8"), tables)
    if arguments.tuning:
        print(text)
    else:
        PAGE.write_text(text, "utf-8", newline="\n")
