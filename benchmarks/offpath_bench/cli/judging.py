"""The commands that judge a policy, and choose one."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from offpath_bench.cli.common import (
    AsJson,
    Seed,
)
from offpath_bench.cli.display_logs import show_judgement
from offpath_bench.cli.stored import Builder, Folder, stored_policy
from offpath_bench.evaluation.settings import FQE
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support.errors import UserError
from offpath_bench.support.progress import progress_of
from offpath_bench.tasks.catalog import find_task


def evaluate(
    folder: Folder,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Roll the policy out in this task.")] = None,
    episodes: Annotated[int, typer.Option(min=1, max=10_000, help="With --task: their number.")] = 100,
    updates: Annotated[
        int, typer.Option(min=1, max=10**9, help="Without --task: those of the fit.")
    ] = FQE.model_fields["updates"].default,
    gamma: Annotated[float, typer.Option(help="The discount, below 1.")] = FQE.model_fields["gamma"].default,
    seed: Seed = 0,
    builder: Builder = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a policy's value from its data, by fitted Q evaluation. With --task, measure its return."""
    if not 0 <= gamma < 1:
        raise UserError(f"--gamma must be at least 0 and below 1, got {gamma}")
    # A simulator or a builder may print.
    with redirect_stdout(sys.stderr):
        simulator, policy = find_task(task) if task else None, stored_policy(folder, builder)
        from offpath_bench.runs.evaluate import estimated, rolled_out

        if simulator:
            found = rolled_out(RunFolder(folder), policy, simulator, episodes, gamma, seed)
        else:
            with progress_of("fitted Q evaluation") as report:
                found = estimated(RunFolder(folder), policy, FQE(updates=updates, gamma=gamma), seed, report)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        show_judgement(found)
