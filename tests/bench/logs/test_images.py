"""Images from every source, through training, estimates and export."""

import json
import tracemalloc

import h5py
import minari
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from tensordict import TensorDict

import offpath_bench as ob
from offpath.modules.specs import is_image as is_image_to_the_library
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.data.logs.images import is_image
from offpath_bench.support.streams import greedy

pytestmark = pytest.mark.usefixtures("untraced", "short_fits")

EPISODES, LENGTH, SHAPE = 12, 4, (20, 18, 3)
STEPS = EPISODES * LENGTH
SMALL = {"updates": 2, "options": {"hidden": [4], "batch_size": 4}}


def episodes(seed=0, count=EPISODES, shape=SHAPE):
    """Each has one more image than steps. Every other one is cut off."""
    rng = np.random.default_rng(seed)
    return [
        {
            "images": rng.integers(256, size=(LENGTH + 1, *shape), dtype=np.uint8),
            "speed": rng.normal(5, 2, (LENGTH + 1, 2)).astype(np.float32),
            "actions": rng.integers(3, size=LENGTH),
            "rewards": rng.normal(size=LENGTH),
            "terminals": (np.arange(LENGTH) == LENGTH - 1) & (number % 2 == 0),
            "timeouts": (np.arange(LENGTH) == LENGTH - 1) & (number % 2 == 1),
        }
        for number in range(count)
    ]


def flat(own, mixed=False):
    def joined(name, rows=slice(None)):
        return np.concatenate([each[name][rows] for each in own])

    arrays = {name: joined(name) for name in ("actions", "rewards", "terminals", "timeouts")}
    for prefix, rows in {"obs": slice(-1), "next_obs": slice(1, None)}.items():
        parts = {f"{prefix}/images": "images", f"{prefix}/speed": "speed"} if mixed else {prefix: "images"}
        arrays |= {name: joined(source, rows) for name, source in parts.items()}
    return arrays


def as_hdf5(path, arrays):
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file.update(arrays)
    return path.with_suffix(".h5")


def as_minari(path, own, mixed, data_format="hdf5"):
    seen = spaces.Dict(
        images=spaces.Box(0, 255, own[0]["images"].shape[1:], np.uint8), speed=spaces.Box(-99, 99, (2,))
    )
    buffers = [
        EpisodeBuffer(
            observations={key: each[key] for key in seen} if mixed else each["images"],
            actions=each["actions"],
            rewards=each["rewards"],
            terminations=each["terminals"],
            truncations=each["timeouts"],
        )
        for each in own
    ]
    path.mkdir(exist_ok=True)
    storage = minari.dataset.minari_storage.MinariStorage.new(
        path / "data",
        seen if mixed else seen["images"],
        spaces.Discrete(3),
        data_format=data_format,
    )
    storage.update_episodes(buffers)
    storage.update_metadata({"dataset_id": "images-v0", "minari_version": minari.__version__})
    return path


def saved(save, path, arrays):
    save(path.with_suffix(".npz"), **arrays)
    return path.with_suffix(".npz")


SOURCES = {
    "arrays": lambda path, own, mixed: flat(own, mixed),
    "wider integers": lambda path, own, mixed: {
        name: each.astype(int) if each.ndim > 2 else each for name, each in flat(own, mixed).items()
    },
    "a DataFrame": lambda path, own, mixed: pd.DataFrame(
        {name: list(each) for name, each in flat(own, mixed).items()}
    ),
    "npz": lambda path, own, mixed: saved(np.savez, path, flat(own, mixed)),
    "compressed": lambda path, own, mixed: saved(np.savez_compressed, path, flat(own, mixed)),
    "stacked": lambda path, own, mixed: saved(
        np.savez,
        path,
        {name: each.reshape(EPISODES, LENGTH, *each.shape[1:]) for name, each in flat(own, mixed).items()},
    ),
    "hdf5": lambda path, own, mixed: as_hdf5(path, flat(own, mixed)),
    "a group for each episode": lambda path, own, mixed: as_hdf5(
        path,
        {
            f"demo_{number}/{name}": array
            for number, each in enumerate(own)
            for name, array in flat([each], mixed).items()
        },
    ),
    "minari": lambda path, own, mixed: as_minari(path, own, mixed),
    "minari in arrow": lambda path, own, mixed: as_minari(path, own, mixed, "arrow"),
}


def assert_holds(logs, own, mixed):
    rows, arrays = logs.buffer[:], flat(own, mixed=True)
    for prefix, part in {"obs": rows, "next_obs": rows["next"]}.items():
        np.testing.assert_array_equal(part["pixels"], arrays[f"{prefix}/images"], strict=True)
        np.testing.assert_array_equal(part["observation"], arrays[f"{prefix}/speed"][:, : 2 * mixed])
    np.testing.assert_array_equal(rows["next", "terminated"][:, 0], arrays["terminals"])


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_steps(tmp_path, source, mixed):
    own = episodes()
    logs = ob.load_logs(SOURCES[source](tmp_path / "log", own, mixed), discrete_actions=3)
    assert_holds(logs, own, mixed)
    assert logs._read.recipe.sha256 == ob.load_logs(flat(own, mixed), discrete_actions=3)._read.recipe.sha256


def test_one_more_image_than_steps_and_a_buffers_unused_tail():
    own = episodes()
    longer = {name: each for name, each in flat(own).items() if "obs" not in name}
    longer["obs"] = np.concatenate([each["images"] for each in own])
    assert_holds(ob.load_logs(longer, discrete_actions=3), own, False)
    padded = {name: np.concatenate([each, np.zeros_like(each)]) for name, each in flat(own).items()}
    with pytest.warns(UserWarning, match=f"{STEPS} rows are taken as padding"):
        assert_holds(ob.load_logs(padded, discrete_actions=3), own, False)


def test_a_dataframe_may_lack_its_last_next_image():
    frame = SOURCES["a DataFrame"](None, episodes(), False)
    expected = ob.load_logs(frame, discrete_actions=3).buffer[:]
    frame["next_obs"] = frame["next_obs"].mask(frame["terminals"], None)
    rows, goes_on = ob.load_logs(frame, discrete_actions=3).buffer[:], ~frame["terminals"].to_numpy()
    assert torch.equal(rows["next", "pixels"][goes_on], expected["next", "pixels"][goes_on])


def test_minaris_jpeg_images_are_decoded(tmp_path):
    own = episodes(shape=(32, 32, 3))
    for each in own:
        each["images"][:] = each["images"][:, :1, :1, :1]
    rows = ob.load_logs(as_minari(tmp_path, own, False)).buffer[:]
    np.testing.assert_allclose(rows["pixels"].int(), flat(own)["obs"], atol=1)


@pytest.mark.parametrize("mixed", [False, True])
def test_an_import_keeps_the_images_and_their_names(offpath_here, tmp_path, mixed):
    own = episodes()
    source = saved(np.savez, tmp_path / "log", flat(own, mixed))
    assert offpath_here("data", "import", source, "--discrete-actions", 3, "--out", "log-v0").returncode == 0
    logs = ob.load_logs(tmp_path / "log-v0")
    assert_holds(logs, own, mixed)
    assert logs.summary["images"] == {"obs/images" if mixed else "obs": list(SHAPE)}


@pytest.mark.parametrize("source", ["compressed", "hdf5"])
def test_reading_holds_each_image_once(tmp_path, source, monkeypatch):
    monkeypatch.setattr("offpath_bench.data.logs.images.CHUNK_VALUES", 50_000)
    own = episodes(count=200, shape=(84, 84))
    path = SOURCES[source](tmp_path / "log", own, False)
    tracemalloc.start()
    ob.load_logs(path, discrete_actions=3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * sum(each["images"].nbytes for each in own)


@given(st.lists(st.sampled_from([1, 3, 15, 16, 17, 32, 33, 84]), max_size=4))
def test_the_harness_and_the_library_agree_on_what_an_image_is(shape):
    assert is_image(shape) == is_image_to_the_library(shape, holds_bytes=True)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"obs": lambda each: each / 255}, {}, "Images must be whole numbers from 0 to 255"),
        ({"obs": lambda each: each.astype(int) - 1}, {}, "Images must be whole numbers from 0 to 255"),
        ({"next_obs": lambda each: each[:, :19]}, {}, r"images of shape \(19, 18, 3\)"),
        ({"next_obs": lambda each: each[:, 0, 0, 0]}, {}, "holds no image"),
        ({}, {"categorical": "obs"}, "neither missing nor categories"),
        ({}, {"task": "CartPole-v1"}, "hold images, and CartPole-v1's do not"),
    ],
)
def test_unusable_images_are_refused(change, options, message):
    arrays = flat(episodes())
    with pytest.raises(ValueError, match=message):
        ob.load_logs(arrays | {name: spoil(arrays[name]) for name, spoil in change.items()}, **options)


def amounts(arrays):
    return arrays | {"actions": arrays["actions"] / 2}


def loaded(arrays, **options):
    is_discrete = arrays["actions"].dtype.kind == "i"
    return ob.load_logs(
        arrays, **{"discrete_actions": 3} if is_discrete else {"action_low": 0, "action_high": 1}, **options
    )


@pytest.mark.parametrize("algorithm", [name for name, each in ALGORITHMS.items() if each.offline])
def test_every_offline_algorithm_learns_from_the_images(algorithm):
    arrays = flat(episodes())
    arrays = amounts(arrays) if "continuous" in ALGORITHMS[algorithm].paper else arrays
    darker = arrays | {name: arrays[name] // 2 for name in ("obs", "next_obs")}
    one, other = (ob.train(loaded(each), algorithm, **SMALL) for each in (arrays, darker))
    assert not one.curve.equals(other.curve)
    assert one.predict(arrays)["actions"].notna().all()


def test_predictions_are_the_loaded_policys_and_mark_an_unfamiliar_image(tmp_path):
    arrays = amounts(flat(episodes(), mixed=True))
    arrays |= {name: arrays[name] // 8 for name in ("obs/images", "next_obs/images")}
    ob.train(loaded(arrays), "td3_bc", **SMALL, out=tmp_path / "run")
    arrays["obs/images"][0] = 255
    found = ob.load_run(tmp_path / "run").predict(arrays)
    rows = TensorDict(pixels=arrays["obs/images"], observation=arrays["obs/speed"], batch_size=STEPS)
    np.testing.assert_allclose(
        found["actions"], ob.load_policy(tmp_path / "run")(rows)["action"][:, 0], atol=1e-6
    )
    assert found["far_from_data"].tolist() == [True] + [False] * (STEPS - 1)
    with pytest.raises(ValueError, match=r"each row must hold an image of \(20, 18, 3\)"):
        ob.load_run(tmp_path / "run").predict(arrays | {"obs/images": arrays["obs/images"][..., 0]})


def test_a_run_goes_on_with_its_columns_in_another_order_and_knows_its_episodes():
    own = episodes()
    run = ob.train(loaded(flat(own, mixed=True)), "discrete_bcq", **SMALL)
    more = flat(episodes(1) + own, mixed=True)
    swapped = {
        "observation": ["obs/speed", "obs/images"],
        "next_observation": ["next_obs/speed", "next_obs/images"],
    }
    in_order, reordered = (
        ob.train(more, start=run, updates=2, **each) for each in ({}, {"columns": swapped})
    )
    pd.testing.assert_frame_equal(in_order.predict(more), reordered.predict(more))
    with pytest.warns(UserWarning, match="shaped the policy, and are left out"):
        judged = ob.evaluate(run, more).iloc[0]
    assert (judged["judged_on"], judged["episodes"]) == ("new", EPISODES)
    with pytest.raises(ValueError, match=r"holds images of \(40, 40\)"):
        ob.evaluate(run, flat(episodes(shape=(40, 40)), mixed=True))


def test_an_estimate_from_images_holds_a_rules_exact_gain(monkeypatch):
    """One of three small marks is lit on a background that varies far more, and naming it pays 1."""
    monkeypatch.setattr("offpath_bench.evaluation.estimators.fqe.MIN_UPDATES", 300)
    rng = np.random.default_rng(0)
    lit, actions = rng.integers(3, size=(2, 300))
    images = (rng.integers(200, size=(300, 1, 1)) + rng.integers(5, size=(300, 36, 36))).astype(np.uint8)
    images[np.arange(300), :4, lit] += 50
    logs = loaded(
        {"obs": images, "actions": actions, "rewards": 1.0 * (lit == actions), "terminals": np.ones(300)}
    )
    with pytest.warns(UserWarning, match="only by principal components"):
        found = ob.evaluate(lambda frame: [each[0].argmax() for each in frame["obs"]], logs).iloc[0]
    assert (found["verdict"], found["value"]) == ("better", pytest.approx(1, abs=0.05))


def test_a_selection_from_images_resumes_its_verdict_and_says_what_the_estimates_miss(
    tmp_path, without_workers
):
    with pytest.warns(UserWarning, match="only by principal components"):
        chosen = ob.select(loaded(flat(episodes(count=80))), updates=2, out=tmp_path / "choice")
    with pytest.warns(UserWarning, match="only by principal components"):
        pd.testing.assert_frame_equal(ob.evaluate(tmp_path / "choice" / "best"), chosen.estimates)


def with_a_category_and_masks(arrays):
    kinds = np.array(["a", "b"])[np.arange(STEPS) % 2]
    return arrays | {"obs/gear": kinds, "next_obs/gear": np.roll(kinds, -1), "allowed": np.ones((STEPS, 3))}


@pytest.mark.parametrize("kind", ["only images", "encoded columns"])
def test_an_export_takes_the_images_as_bytes(tmp_path, kind):
    if kind == "only images":
        arrays = amounts(flat(episodes()))
        ob.train(loaded(arrays), "bcq", **SMALL, out=tmp_path / "run")
        with greedy(0):
            inputs = {"pixels": arrays["obs"], "noise": torch.randn(STEPS, 10, 2).numpy()}
    else:
        arrays = with_a_category_and_masks(flat(episodes(), mixed=True))
        arrays["allowed"][np.arange(STEPS), (arrays["actions"] + 1) % 3] = 0
        with pytest.warns(UserWarning, match="no mask for the next observation"):
            logs = loaded(arrays, columns={"action_mask": "allowed"})
        ob.train(logs, "discrete_bcq", **SMALL, out=tmp_path / "run")
        numbers = np.column_stack([np.arange(STEPS) % 2, arrays["obs/speed"]]).astype(np.float32)
        inputs = {
            "pixels": arrays["obs/images"],
            "observation": numbers,
            "action_mask": arrays["allowed"] == 1,
        }
    expected = ob.load_run(tmp_path / "run").predict(arrays)["actions"]
    for name in ("policy.pt2", "policy.onnx"):
        ob.export(tmp_path / "run", tmp_path / name)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert list(json.loads(session.get_modelmeta().custom_metadata_map["offpath.json"])["inputs"]) == list(
        inputs
    )
    by_torch = torch.export.load(tmp_path / "policy.pt2").module()(*map(torch.from_numpy, inputs.values()))
    for found in (by_torch.numpy(), *session.run(["action"], inputs)):
        np.testing.assert_allclose(found.flatten(), expected, atol=1e-4)
