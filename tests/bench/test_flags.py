"""One real command with the flags that say how to train, on a machine without a C compiler."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.bench.conftest import PYTHONPATH
from tests.bench.support import AIM, SMALL, grid, write_matrix

OWN = "tests.bench.own_algorithms:build"


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Its standard error, and its output folder."""
    folder = tmp_path_factory.mktemp("flags")
    own = grid(OWN, "Pendulum-v1", "random", SMALL | {"weight": [1.0, 2.0], "learning_rate": 0.01})
    write_matrix(folder / "m.toml", own, grid("bc", AIM, "random"), seeds=[0, 1])
    flags = "--device cpu --workers 2 --compile on --precision bfloat16 --logger csv --out out"
    environment = {
        "PYTHONPATH": PYTHONPATH,
        "OFFPATH_CACHE_DIR": str(folder / "cache"),
        "CXX": str(folder / "none"),
    }
    finished = subprocess.run(
        [sys.executable, "-m", "offpath_bench", "run", "m.toml", *flags.split()],
        cwd=folder,
        env=os.environ | environment | {"TORCHINDUCTOR_CACHE_DIR": str(folder / "compiled")},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stderr, folder / "out"


@pytest.mark.long
def test_it_does_as_the_flags_say_and_names_the_missing_compiler_once(command):
    errors, out = command
    runs = pd.read_csv(out / "runs.csv")
    assert errors.count("updates are not compiled") == 1
    assert "compiler" in errors
    assert runs[["status", "engine", "precision"]].drop_duplicates().values.tolist() == [
        ["ok", "trace", "bfloat16"]
    ]
    assert runs.groupby("algorithm")["seeds_together"].first().to_dict() == {"bc": 2, OWN: 4}
    assert len(list(out.glob("runs/*/logs/*/scalars/eval/return_mean.csv"))) == 6
