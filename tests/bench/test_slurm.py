"""`--slurm`, on the real one-node Slurm of tests/with_slurm.sh."""

import json
import os
import re
import subprocess

import pandas as pd
import pytest

from offpath_bench.matrix import slurm
from offpath_bench.matrix.jobs import Setup
from offpath_bench.support.errors import UserError
from tests.bench.support import (
    AIM,
    checkpoints_in,
    grid,
    planned,
    stored_numbers,
    trained,
    wait_until,
    write_matrix,
)

# Never on a cluster that merely happens to be there.
pytestmark = pytest.mark.skipif(
    "OFFPATH_TEST_SLURM" not in os.environ, reason="needs a Slurm of its own: tests/with_slurm.sh make test"
)


def jobs_of(out):
    return json.loads((out / "slurm" / "submitted.json").read_text())["jobs"]


def queued(job, field="%T"):
    listed = subprocess.check_output(
        ["squeue", "--all", "--array", "--noheader", f"--format=%i {field}"], text=True
    )
    return dict(line.split(" ", 1) for line in listed.splitlines()).get(job)


@pytest.mark.long
def test_a_job_that_is_cancelled_and_then_runs_out_of_time_goes_on_from_its_checkpoints(
    offpath, tmp_path, monkeypatch
):
    short, long = grid("bc", AIM, "random"), grid("bcq", AIM, "random", updates=2500, evaluations=25)
    out, matrix = tmp_path / "my results", write_matrix(tmp_path / "m.toml", short, long)
    early, late = (run.id for run in planned(short, long))

    def command():
        flags = ["--slurm", "--partition", "tests", "--minutes", 30, "--checkpoint-seconds", 10**6]
        finished = offpath("run", matrix, "--out", out, *flags)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    def points():
        return sum(len(path.read_text().splitlines()) for path in out.glob("runs/*bcq*/curve.csv"))

    assert "Submitted 2 runs and 1 datasets" in command()
    jobs = jobs_of(out)
    assert jobs[early].partition("_")[0] == jobs[late].partition("_")[0]
    assert queued(jobs[late], "%l") == "30:00"
    wait_until(points)
    subprocess.run(["scancel", jobs[late]], check=True)
    wait_until(lambda: not queued(jobs[late]) and not queued(jobs[early]))
    assert len(checkpoints_in(out)) == 1

    reached = points()
    assert "Submitted 1 runs and 0 datasets" in command()
    assert pd.read_csv(out / "runs.csv")["run_id"].tolist() == [early]
    job = jobs_of(out)[late]
    wait_until(lambda: points() != reached)
    assert points() > reached
    # What Slurm sends shortly before the time limit.
    subprocess.run(["scancel", "--signal=USR2", job], check=True)
    wait_until(lambda: queued(job) == "PENDING")
    assert len(checkpoints_in(out)) == 2

    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("OFFPATH_CACHE_DIR", str(tmp_path / "another"))
        for each in (short, long):
            trained(tmp_path / "undisturbed", each)
    wait_until(lambda: not queued(job))
    assert "Submitted" not in command()
    assert pd.read_csv(out / "runs.csv")["status"].tolist() == ["ok", "ok"]
    assert stored_numbers(out) == stored_numbers(tmp_path / "undisturbed")


def test_runs_wait_for_their_dataset_and_nothing_is_queued_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "MAX_ARRAY", 2)
    runs, setup = (
        planned(grid("bc", AIM, "random", seeds_together=1), seeds=range(4)),
        Setup(tmp_path, ["cpu"], 1, 60),
    )
    with pytest.raises(UserError, match=r"(?i)invalid partition"):
        slurm.submit(runs, runs, setup, slurm.Resources("absent"))
    try:
        assert slurm.submit(runs, runs[:3], setup, slurm.Resources("closed")) == slurm.Submission(1, 3, 0)
        with monkeypatch.context() as filtered:
            filtered.setenv("SQUEUE_PARTITION", "tests")
            assert slurm.submit(runs, runs, setup, slurm.Resources("closed")) == slurm.Submission(0, 1, 3)
        jobs = jobs_of(tmp_path)
        maker = jobs[runs[0].cell.dataset.name]
        assert all(queued(jobs[run.id], "%E").startswith(f"afterany:{maker}(") for run in runs)
        script = subprocess.check_output(["scontrol", "write", "batch_script", maker, "-"], text=True)
        assert "--wckey" not in script
        assert re.search(r"^srun .*--cpus-per-task=1 ", script, re.MULTILINE)
    finally:
        subprocess.run(["scancel", "--partition=closed"], check=True)
