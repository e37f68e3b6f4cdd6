"""What each release stored of images still opens, whole."""

import shutil

import numpy as np
import pandas as pd
import pytest

import offpath_bench as ob
from tests.release.make_image_sample import IMAGES


@pytest.fixture(params=sorted(IMAGES.glob("*.zip")), ids=lambda path: path.stem)
def log(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    with np.load("log.npz") as arrays:
        return dict(arrays)


def test_the_run_answers_as_it_did(log):
    found, stored = ob.load_run("run").predict(log), pd.read_csv("answers.csv")
    pd.testing.assert_frame_equal(found[stored.columns], stored, check_dtype=False, atol=1e-4)


def test_the_import_holds_the_images(log):
    kept = len(log["rewards"]) - (not log["terminals"][-1])
    np.testing.assert_array_equal(ob.load_logs("log-v0").buffer[:]["pixels"], log["obs/screen"][:kept])
