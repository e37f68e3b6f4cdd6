import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFPATH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def shared_cache(cache, tmp_path_factory, monkeypatch):
    """One for many tests, which then share their datasets."""
    monkeypatch.setenv("OFFPATH_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "shared"))


@pytest.fixture
def start(tmp_path):
    """Starts the real command in an empty folder. It can import the tasks of `tests.bench.toy_tasks`."""

    def start(*arguments, preexec_fn=None, **environment):
        return subprocess.Popen(
            [sys.executable, "-m", "offpath_bench", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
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
