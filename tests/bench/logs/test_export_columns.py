"""Exports with action masks or an encoding take the user's columns and answer in the user's labels."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Composite

from offpath_bench import export, load_policy
from offpath_bench.algorithms.bc.build import build
from offpath_bench.data.logs.encoding import Encoding, Input
from offpath_bench.runs.export.columns import action_values, given_as
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support.streams import greedy
from offpath_bench.tasks.spaces import Actions, Spaces
from tests.bench.logs.encoded import DISCRETE, random_logs, trained_on

pytestmark = pytest.mark.usefixtures("untraced")

NAN = np.nan
INPUTS = {
    "age": Input(),
    "ward": Input(("icu", "surgery", None)),
    "pulse": Input(fill=0.5),
    "stage": Input((-3, 2.5, 40)),
}
# The same rows as the user gives them, and as the policy was trained on them.
GIVEN = np.float32([[0.3, 0, 2, 40], [-1, 1, NAN, -3], [2, NAN, -1, 2.5]])
ENCODED = np.float32(
    [[0.3, 1, 0, 0, 2, 0, 0, 0, 1], [-1, 0, 1, 0, 0.5, 1, 1, 0, 0], [2, 0, 0, 1, -1, 0, 0, 1, 0]]
)
DOSES = ((-1, 10), (0, 10), (0, 20), (1, 20))
OUTSIDER = """
import sys
sys.modules.update(dict.fromkeys(["offpath", "offpath_bench", "torchrl", "tensordict"]))
import torch

policy, mask = torch.export.load("policy.pt2").module(), torch.tensor([[False, False, True, False]])
print(policy(torch.tensor([[0.0, 1, 0, 40]]), mask).tolist())
policy(torch.tensor([[0.0, 1, 0, 41]]), mask)
"""


def ward_logs(choices=(), masked=False):
    encoding = Encoding(tuple(INPUTS.values()), choices)
    return random_logs(width=9, masked=masked, encoding=encoding, observation_names=list(INPUTS))


def exported(folder, path, builder=None):
    """The program as a function of arrays, and the metadata in its file."""
    export(folder.path, path, builder=builder)
    if path.suffix == ".pt2":
        stored = {"offpath.json": ""}
        module = torch.export.load(path, extra_files=stored).module()

        def call(**inputs):
            return module(*map(torch.from_numpy, inputs.values())).numpy()
    else:
        session = onnxruntime.InferenceSession(path)
        stored = session.get_modelmeta().custom_metadata_map

        def call(**inputs):
            return session.run(["action"], inputs)[0]

    return call, json.loads(stored["offpath.json"])


def acts(folder, **inputs):
    with greedy(1):
        return load_policy(folder.path)(TensorDict(inputs, len(inputs["observation"])))["action"].numpy()


@pytest.fixture(scope="module")
def dosing(tmp_path_factory):
    return trained_on(ward_logs(DOSES, masked=True), tmp_path_factory.mktemp("dosing"), "bc")


@pytest.fixture(scope="module", params=["pt2", "onnx"])
def program(request, dosing):
    return exported(dosing, dosing.path / f"policy.{request.param}")


@pytest.mark.parametrize("size", [0, 1, 48])
def test_a_program_answers_with_the_users_own_values(program, dosing, size):
    rows, masks = np.arange(size) % 3, (np.arange(size)[:, None] % 15 + 1) & [1, 2, 4, 8] > 0
    chosen = acts(dosing, observation=ENCODED[rows], action_mask=masks) if size else []
    found = program[0](observation=GIVEN[rows], action_mask=masks)
    np.testing.assert_array_equal(found, np.array(DOSES)[chosen], strict=True)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, NAN, "'age' is NaN"),
        (0, np.inf, "'age' is NaN or infinite"),
        (1, 3, "'ward' is a category that the logs did not have .give its label's position"),
        (1, 0.5, "'ward' is a category"),
        (2, -np.inf, "'pulse' is infinite"),
        (3, 1, r"'stage' is NaN or a category that the logs did not have \(give its label\)"),
        (3, NAN, "'stage' is NaN"),
    ],
)
def test_a_value_that_the_logs_could_not_have_held_is_an_error(program, column, value, message):
    observation = GIVEN.copy()
    observation[1, column] = value
    with pytest.raises(Exception, match=message):
        program[0](observation=observation, action_mask=np.ones((3, 4), bool))


def test_a_mask_that_allows_nothing_is_an_error(program):
    with pytest.raises(Exception, match="a row of action_mask allows no action"):
        program[0](observation=GIVEN, action_mask=np.tri(3, 4, -1, bool))


def test_the_metadata_says_how_to_call_the_program(program):
    metadata = program[1]
    assert (metadata["format_version"], metadata["inputs"]) == (2, {"observation": [4], "action_mask": [4]})
    assert Encoding.from_json(metadata["encoding"]) == ward_logs(DOSES).encoding
    assert [tuple(each.values()) for each in metadata["columns"]] == [
        ("age", "value", [], False),
        ("ward", "position", ["icu", "surgery", None], True),
        ("pulse", "value", [], True),
        ("stage", "value", [-3, 2.5, 40], False),
    ]
    assert metadata["output"] == {"given_as": "value", "dtype": "int64", "shape": [2]}


@pytest.mark.long
def test_a_program_and_its_checks_need_torch_alone(dosing, tmp_path):
    export(dosing.path, tmp_path / "policy.pt2")
    outside = subprocess.run([sys.executable, "-c", OUTSIDER], cwd=tmp_path, capture_output=True, text=True)
    assert outside.stdout == "[[0, 20]]\n", outside.stderr
    assert "'stage' is NaN or a category that the logs did not have" in outside.stderr


@pytest.mark.parametrize("algorithm", DISCRETE)
def test_every_algorithms_program_keeps_to_the_mask(algorithm, tmp_path):
    folder = trained_on(random_logs(), tmp_path, algorithm)
    call, _ = exported(folder, tmp_path / "policy.pt2")
    inputs = {"observation": torch.randn(20, 3).numpy(), "action_mask": random_logs().steps.action_masks[:20]}
    np.testing.assert_array_equal(call(**inputs), acts(folder, **inputs), strict=True)


def careless(context):
    """A user's algorithm, which knows nothing of masks."""
    return build(
        replace(context, observation_spec=Composite(observation=context.observation_spec["observation"]))
    )


def test_a_forbidden_choice_of_a_users_policy_is_an_error(tmp_path):
    folder = trained_on(random_logs(), tmp_path, f"{__name__}:careless")
    call, _ = exported(folder, tmp_path / "policy.pt2", careless)
    with pytest.raises(RuntimeError, match="chose an action that action_mask forbids"):
        call(observation=np.zeros((4, 3), np.float32), action_mask=np.eye(4, dtype=bool))


def test_a_sampling_policy_with_continuous_actions_sees_the_encoded_columns(tmp_path):
    logs = ward_logs()
    steps = replace(logs.steps, actions=logs.steps.rewards[:, None].clip(-1, 1))
    folder = trained_on(
        replace(logs, steps=steps, spaces=Spaces(9, Actions.between([-1], [1]))), tmp_path, "vae_bc"
    )
    call, _ = exported(folder, tmp_path / "policy.onnx")
    with greedy(1):
        noise = torch.randn(3, 2).numpy()
    np.testing.assert_allclose(
        call(observation=GIVEN, noise=noise), acts(folder, observation=ENCODED), atol=1e-6
    )


def test_many_columns_share_their_checks(tmp_path):
    folder = trained_on(random_logs(width=64), tmp_path, "bc")
    (call, _), observation = exported(folder, tmp_path / "policy.pt2"), np.zeros((1, 64), np.float32)
    observation[0, -1] = NAN
    with pytest.raises(RuntimeError, match="column 'obs_62' is NaN or infinite, or 'obs_63' is NaN"):
        call(observation=observation, action_mask=np.ones((1, 4), bool))


def test_a_plain_export_keeps_its_format(tmp_path):
    _, metadata = exported(trained_on(random_logs(masked=False), tmp_path, "bc"), tmp_path / "policy.pt2")
    assert metadata == {
        "format_version": 1,
        "algorithm": "bc",
        "inputs": {"observation": [3]},
        "actions": {"choices": 4, "low": [], "high": []},
        "observation_names": ["obs_0", "obs_1", "obs_2"],
        "action_names": ["action"],
    }


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ((1, 2**24, None), "value"),
        ((1, 2**24 + 1), "position"),
        ((0.1, 1), "position"),
        ((1, "1"), "position"),
        ((1, 1e300), "position"),
    ],
)
def test_a_category_is_given_by_its_label_only_if_float32_holds_them_all(labels, expected):
    assert given_as(Input(labels)) == expected


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        (((-1,), (0.0,), (2**53 + 1,)), np.int64([-1, 0, 2**53 + 1])),
        (((0.1,), (2,)), np.float64([0.1, 2])),
        (((1, 0), (0, 1)), np.eye(2, dtype=np.int64)),
        (((1, "left"), (2, "right")), None),
    ],
)
def test_actions_that_are_numbers_are_answered_exactly(choices, expected):
    np.testing.assert_array_equal(action_values(Encoding(choices=choices)), expected, strict=True)


def test_a_program_answers_a_files_rows_as_its_logger_did(offpath_here, tmp_path):
    """The logger lowers the dose in the icu, and raises it where the pulse is missing, if it may."""
    icu, lacking, may = (np.arange(80) & bit > 0 for bit in (1, 2, 4))
    doses, pulse = np.where(icu, -1, 1 * (lacking & may)), np.where(lacking, NAN, 70 + np.arange(80) % 7)
    masks = pd.DataFrame({"may_lower": True, "may_hold": True, "may_raise": may})
    log = masks.assign(
        ward=np.where(icu, "icu", "surgery"), pulse=pulse, action=doses, reward=1, terminated=1
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    reading = "--column observation=ward,pulse --column action_mask=may_* --categorical ward,action"
    training = "--algorithm bc --updates 60 --option hidden=[16] --option learning_rate=0.05 --out run"
    done = offpath_here("train", "log.csv", "--missing", "indicate", *f"{reading} {training}".split())
    assert done.returncode == 0, done.stderr
    call, _ = exported(RunFolder(tmp_path / "run"), tmp_path / "policy.pt2")
    found = call(observation=np.float32([~icu, pulse]).T, action_mask=masks.to_numpy(copy=True))
    np.testing.assert_array_equal(found, doses)


def test_the_command_prints_how_to_call_the_program(offpath_here, tmp_path):
    trained_on(ward_logs((("hold",), ("less",), ("more",), ("stop",)), masked=True), tmp_path / "run", "bc")
    printed = offpath_here("export", "run", "--out", "policy.pt2").stdout
    assert {" ".join(line.split()) for line in printed.splitlines()} >= {
        "input observation: float32 [batch, 4]",
        "input action_mask: bool [batch, 4], true for each allowed action, as in "
        "'may_0', 'may_1', 'may_2', 'may_3'",
        "output action: int64 [batch], 'action' as 0 for 'hold', 1 for 'less', 2 for 'more', 3 for 'stop'",
        "0 'age' a number",
        "1 'ward' 0 for 'icu', 1 for 'surgery'; NaN if missing",
        "2 'pulse' a number; NaN if missing",
        "3 'stage' one of -3, 2.5, 40",
    }


@pytest.mark.parametrize(("task", "refused"), [("none", True), ("CartPole-v1", False)])
def test_an_encoding_is_rolled_out_only_in_the_task_that_it_was_trained_for(
    task, refused, offpath_here, tmp_path
):
    logs = random_logs(width=4, choices=2, masked=False, encoding=Encoding(choices=(("left",), ("right",))))
    trained_on(logs, tmp_path / "run", "bc", task=task)
    done = offpath_here("evaluate", "run", "--task", "CartPole-v1", "--episodes", 1)
    assert (done.returncode != 0, "was not trained for CartPole-v1" in done.stderr) == (refused, refused)
