"""What can befall the real command: signals, a full disk, damaged files and a second command."""

import os
import resource
import signal
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from offpath_bench.data.store import is_intact
from offpath_bench.runs.train import train
from tests.bench.support import (
    AIM,
    CPU,
    NEVER,
    checkpoints_in,
    grid,
    planned,
    prepared,
    published,
    quiet,
    stored_numbers,
    trained,
    wait_until,
    write_matrix,
)


def workers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [int(child) for child in children if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()]


@pytest.mark.skipif(
    not Path("/proc/thread-self/children").exists(), reason="finds workers as Linux lists them"
)
@pytest.mark.long
def test_a_run_that_meets_one_mishap_after_another_ends_with_the_very_same_numbers(start, tmp_path):
    short, long = grid("bc", AIM, "random"), grid("bcq", AIM, "random", updates=750, evaluations=15)
    out, matrix = tmp_path / "out", write_matrix(tmp_path / "m.toml", short, long)
    for each in (short, long):
        trained(tmp_path / "undisturbed", each)
    early = trained(out, short).result_path
    written = early.stat().st_mtime_ns

    def attempt(mishap=None, when=None, seconds=0, workers=1, **settings):
        before = when and when()
        flags = ["--device", "cpu", "--workers", workers, "--checkpoint-seconds", seconds]
        process = start("run", matrix, "--out", out, *flags, **settings)
        try:
            if mishap:
                wait_until(lambda: when() not in (before, []) or process.poll() is not None)
                mishap(process)
            # Workers share these pipes, so this returns only once they have all gone.
            return process.communicate(timeout=200)[1], process.returncode
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def saved():
        return checkpoints_in(out)

    def curves():
        return [path.read_text() for path in out.glob("runs/*bcq*/curve.csv")]

    errors, code = attempt(lambda process: process.terminate(), when=curves, seconds=NEVER)
    assert code == 130 and "Stopped" in errors and "Traceback" not in errors and len(saved()) == 1

    errors, code = attempt(lambda process: os.kill(*workers_of(process), signal.SIGKILL), when=saved)
    assert code == 1 and "exit code -9" in errors

    kept = saved()
    errors, code = attempt(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    assert code == 1 and "File too large" in errors and saved() == kept

    _, code = attempt(lambda process: os.killpg(process.pid, signal.SIGKILL), when=saved, workers=2)
    assert code == -signal.SIGKILL

    newest = saved()[-1]
    os.truncate(newest, newest.stat().st_size // 2)
    errors, code = attempt(seconds=NEVER)
    assert code == 0 and f"{newest} is damaged" in errors and not saved()
    assert stored_numbers(out) == stored_numbers(tmp_path / "undisturbed")
    assert early.stat().st_mtime_ns == written


def test_two_shards_mend_one_dataset_between_them_and_merge_into_the_whole(
    start, offpath_here, untraced, tmp_path
):
    cells = grid("bc vae_bc unified_pcl", AIM, "random", seeds_together=2)
    runs = planned(cells, seeds=[0, 1], name="=NA")
    prepared(grid("bc", AIM, "random"), 0)
    for group in (runs[:2], runs[2:4]):
        train(group, tmp_path / "whole", CPU, quiet, NEVER)
    published(runs, tmp_path / "whole")
    dataset = runs[0].cell.dataset.folder
    with (dataset / "data" / "main_data.hdf5").open("r+b") as file:
        file.seek(5000)
        file.write(b"damage")

    matrix = write_matrix(tmp_path / "m.toml", cells, seeds=[0, 1], name="=NA")
    shards = [start("run", matrix, "--shard", f"{number}/2", "--device", "cpu") for number in (1, 2)]
    for process in shards:
        shown, errors = process.communicate(timeout=200)
        assert process.returncode == 0 and "2 to train" in shown and "Warning" not in errors, errors
    assert is_intact(dataset)

    folders = sorted((tmp_path / "results").iterdir())
    assert offpath_here("report", *folders, folders[0] / "runs.csv", "--out", "merged").returncode == 0
    merged, whole = (tmp_path / name for name in ("merged", "whole"))
    assert (merged / "leaderboard.csv").read_bytes() == (whole / "leaderboard.csv").read_bytes()
    untimed = [pd.read_csv(each / "runs.csv").filter(regex="^(?!seconds)") for each in (merged, whole)]
    pd.testing.assert_frame_equal(*untimed)
