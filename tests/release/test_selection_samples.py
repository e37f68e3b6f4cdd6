"""What each release stored of a selection still opens, whole."""

import shutil

import pandas as pd
import pytest

import offpath_bench as ob
from tests.release.make_selection_sample import SELECTIONS


@pytest.fixture(params=sorted(SELECTIONS.glob("*.zip")), ids=lambda path: path.stem)
def log(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return pd.read_csv("log.csv")


def test_the_best_run_answers_as_it_did(log):
    found, stored = ob.load_run("choice/best").predict(log), pd.read_csv("answers.csv")
    pd.testing.assert_frame_equal(found[stored.columns], stored, check_dtype=False, rtol=1e-3)


@pytest.mark.parametrize(
    ("run", "logs"), [("choice/best", None), ("choice/best", "log.csv"), ("later", "log.csv")]
)
def test_the_split_is_honoured_and_the_estimates_keep_their_columns(log, run, logs):
    stored = pd.read_csv("choice/estimates.csv").drop(columns="format_version")
    found = ob.evaluate(run, logs, updates=1)[stored.columns]
    names = ["judged_on", "episodes", "logger_value"]
    pd.testing.assert_frame_equal(found[names], stored[names])
