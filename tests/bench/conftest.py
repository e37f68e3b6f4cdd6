import os
import subprocess
import sys
from pathlib import Path

import pytest

from offpath_bench.__main__ import main
from offpath_bench.support.workers import Ended

ROOT = Path(__file__).parents[2]
PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFPATH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def shared_cache(cache, tmp_path_factory, monkeypatch):
    """One for many tests, which then share their datasets."""
    monkeypatch.setenv("OFFPATH_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "shared"))


@pytest.fixture
def without_workers(monkeypatch):
    """Jobs run in this process, which has imported torch already."""

    def run_jobs(jobs, workers):
        for job in jobs:
            job.work(lambda share: None, 0)
            yield job, Ended()

    monkeypatch.setattr("offpath_bench.matrix.jobs.run_jobs", run_jobs)


@pytest.fixture
def start(tmp_path):
    """Starts the real command in an empty folder. It can import the tasks of `tests.bench.toy_tasks`."""

    def start(*arguments, preexec_fn=None, **environment):
        return subprocess.Popen(
            [sys.executable, "-m", "offpath_bench", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": PYTHONPATH, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=preexec_fn,
        )

    return start


@pytest.fixture
def offpath(start):
    def offpath(*arguments, **environment):
        process = start(*arguments, **environment)
        output = process.communicate(timeout=400)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    return offpath


@pytest.fixture
def offpath_here(tmp_path, monkeypatch, capsys, without_workers):
    """As `offpath`, but in this process, since a new one takes seconds to import torch."""

    def offpath_here(*arguments, **environment):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["offpath", *map(str, arguments)])
            # The command changes these three.
            patch.setattr(sys, "path", sys.path.copy())
            patch.setattr("signal.signal", lambda number, handler: None)
            for name, value in {"RL_LOGGING_LEVEL": "WARNING", **environment}.items():
                patch.setenv(name, value)
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return offpath_here
