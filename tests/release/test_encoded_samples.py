"""What each release stored of a log with an encoding and masks still opens, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from offpath_bench import load_logs, load_run
from offpath_bench.runs.assembly import load_dataset
from offpath_bench.runs.folder import RunFolder
from tests.release.make_encoded_sample import ENCODED


@pytest.fixture(params=sorted(ENCODED.glob("*.zip")), ids=lambda path: path.stem)
def log(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return pd.read_csv("log.csv")


def test_the_run_answers_as_it_did(log):
    assert (
        load_run("trained").predict(log)["action"].tolist() == pd.read_csv("answers.csv")["action"].tolist()
    )


def test_the_export_answers_as_the_run_did(log):
    session = onnxruntime.InferenceSession("policy.onnx")
    described = json.loads(session.get_modelmeta().custom_metadata_map["offpath.json"])
    sides = log["obs_1"].map(described["columns"][1]["labels"].index)
    inputs = {
        "observation": np.column_stack([log["obs_0"], sides]).astype(np.float32),
        "action_mask": log[described["mask_names"]].to_numpy(),
    }
    answers = [described["encoding"]["choices"][each][0] for each in session.run(None, inputs)[0]]
    assert answers == pd.read_csv("answers.csv")["action"].tolist()


def test_the_import_and_the_runs_copy_keep_the_masks_propensities_and_groups(log):
    copied = load_dataset(RunFolder(Path("trained")).stored_run().cell.dataset).steps
    expected = [log.filter(like="can_").to_numpy().tolist(), log["p"].tolist(), log["customer"].tolist()]
    for steps in (copied, load_logs("imported-v0").buffer[:]):
        assert [steps[key].tolist() for key in ("action_mask", "propensity", "group")] == expected
