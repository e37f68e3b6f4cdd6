"""Exported policies act as the stored ones, in a process without Offpath or TorchRL."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from offpath_bench import export, load_policy
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.support.errors import UserError
from offpath_bench.support.ownership import is_export
from offpath_bench.support.streams import greedy
from tests.bench.support import AIM, SMALL, grid, planned, trained

pytestmark = pytest.mark.usefixtures("shared_cache", "untraced")

OUTSIDER = """
import json, pathlib, sys
sys.modules.update(dict.fromkeys(["offpath", "offpath_bench", "torchrl", "tensordict"]))
import numpy, onnxruntime, torch

for path in pathlib.Path().glob("*.npz"):
    arrays, stored = dict(numpy.load(path)), {"offpath.json": ""}
    expected = arrays.pop("action")
    program = torch.export.load(path.with_suffix(".pt2"), extra_files=stored).module()
    session = onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    assert session.get_modelmeta().custom_metadata_map == stored
    assert list(json.loads(stored["offpath.json"])["inputs"]) == list(arrays)
    for size in (1, 2, 50):
        inputs = {name: array[:size] for name, array in arrays.items()}
        by_torch = program(*map(torch.from_numpy, inputs.values())).numpy()
        for found in (by_torch, *session.run(["action"], inputs)):
            numpy.testing.assert_allclose(found, expected[:size], atol=1e-4, err_msg=path.stem, strict=True)
    print(path.stem)
"""


@pytest.mark.long
def test_every_offline_algorithm_exports_to_both_formats(tmp_path):
    tasks = f"{AIM} CartPole-v1"
    with_offset = grid("anchored_pcl", tasks, "random", SMALL | {"scale_free": True})
    runs = [
        run
        for run in planned(grid(" ".join(ALGORITHMS), tasks, "random"), with_offset)
        if not run.skip_reason
    ]
    exported = set()
    for number, run in enumerate(runs):
        options = SMALL | {name: True for name in ["scale_free"] if run.cell.options.get(name)}
        cell = grid(
            run.cell.algorithm, run.cell.task, "random", options, updates=2, evaluations=1, value_pairs=0
        )
        folder = trained(tmp_path / "runs", cell)
        policy = load_policy(folder.path)
        # Several algorithms train the same kind of policy.
        if (kind := (str(policy), *(type(each) for each in policy.modules()))) in exported:
            continue
        exported.add(kind)
        for suffix in ("pt2", "onnx"):
            shapes = export(folder.path, tmp_path / f"{number}.{suffix}")["inputs"]
            assert is_export(tmp_path / f"{number}.{suffix}")
        assert ("noise" in shapes) == (run.cell.algorithm in ("bcq", "vae_bc"))
        observation = torch.randn(50, *shapes["observation"])
        with greedy(1):
            action = policy(TensorDict(observation=observation, batch_size=50))["action"]
        # The stored policy's only draws are these.
        with greedy(1):
            noise = {"noise": torch.randn(50, *shapes["noise"])} if "noise" in shapes else {}
        np.savez(tmp_path / f"{number}.npz", observation=observation, **noise, action=action)
    outside = subprocess.run([sys.executable, "-c", OUTSIDER], cwd=tmp_path, capture_output=True, text=True)
    assert len(outside.stdout.split()) == len(exported) > 8, outside.stderr


def test_a_policy_with_memory_is_refused(tmp_path):
    folder = trained(tmp_path, grid("pcl", "Copy", "online", updates=2))
    with pytest.raises(UserError, match="vectors or images"):
        export(folder.path, tmp_path / "policy.pt2")
