"""Arrays, HDF5 and Minari, made here and by other people."""

import json
import os
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import h5py
import minari
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from torchrl.data import SliceSampler

from offpath import BCQLoss, PCLLoss
from offpath_bench import load_logs
from offpath_bench.data.logs.formats.minari_writer import write_minari
from offpath_bench.data.logs.summary import summarize
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.spaces import Actions
from tests.bench.logs.samples import arrays, hdf5, in_minari, npz, read, table, transitions, warned


@pytest.mark.parametrize("stored_next", [False, True])
def test_arrays_in_any_container_equal_the_table(tmp_path, stored_next):
    frame = table(stored_next=stored_next)
    plain = arrays(frame)
    columns = plain | {name: plain[name][:, None] for name in ("rewards", "terminals")}
    sources = [
        plain,
        {name: array.tolist() for name, array in plain.items()},
        {name: torch.from_numpy(array) for name, array in plain.items()},
        npz(tmp_path / "log.npz", plain | {"infos": np.array([{}], object)}),
        hdf5(tmp_path / "log.hdf5", columns | {"infos/qpos": np.zeros((10, 3)), "metadata/algorithm": "SAC"}),
    ]
    assert [transitions(source) for source in sources] == [transitions(frame)] * len(sources)


def test_both_of_d3rlpys_layouts_equal_the_table(tmp_path):
    old = arrays(table())
    old["episode_terminals"] = old["terminals"] | old.pop("timeouts")
    old["terminals"][1] = True
    current = {
        "columns": ["observations", "actions", "rewards", "terminated"],
        "num_episodes": 4,
        "version": "2.1",
    }
    for number, episode in table().groupby("episode"):
        own = arrays(episode)
        current |= {f"observations_{number}_{part}": own["observations"][:, [part]] for part in (0, 1)}
        current |= {f"actions_{number}": own["actions"], f"rewards_{number}": own["rewards"][:, None]}
        current[f"terminated_{number}"] = own["terminals"][-1]
    for content in (old | {"discrete_action": False, "version": "1.0"}, current):
        assert transitions(hdf5(tmp_path / "log.h5", content)) == transitions(table())


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.array([Explosive()] * 10)}, "'rewards' holds pickled objects"),
        ({"actions": np.zeros(9)}, "'actions' has 9 rows, and 'rewards' has 10"),
        ({"observations": np.zeros((10, 84, 84))}, "Images"),
        ({"observations": np.eye(10)[:, 3:5] * 1e30}, r"row 3 .*'observations\[0\]' is 1e\+30"),
        ({"next_observations": np.zeros((10, 3))}, "its next observations 3"),
        ({"rewards": np.zeros((10, 2))}, "one number a step"),
        ({"rewards": np.ones(10, complex)}, "not numbers"),
        ({name: array[:0] for name, array in arrays(table()).items()}, "no steps"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        read(npz(tmp_path / "log.npz", arrays(table()) | change))


def test_a_masked_value_is_a_missing_one():
    with pytest.raises(UserError, match=r"row 3 .*'rewards' is empty"):
        read(arrays(table()) | {"rewards": np.ma.masked_equal(np.arange(10), 3)})


@pytest.mark.parametrize("name", ["log.npz", "log.h5", "log.parquet", "log.pkl"])
def test_a_damaged_or_foreign_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("not what the name says")
    with pytest.raises(UserError, match=name):
        read(tmp_path / name)


def test_a_file_too_large_for_memory_is_refused_from_its_header(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for name in ("observations", "actions", "rewards"):
            file.create_dataset(name, (10**13,), "f4", chunks=(1000,))
    with pytest.raises(UserError, match="30,000,000,000,000 values need"):
        read(tmp_path / "huge.h5")
    table().to_parquet(tmp_path / "log.parquet")
    write_minari(read(table()), tmp_path / "log-v0", "log-v0", None)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100))
    for path in (tmp_path / "log.parquet", tmp_path / "log-v0", npz(tmp_path / "log.npz", arrays(table()))):
        with pytest.raises(UserError, match="GB of memory"):
            read(path)


def test_an_import_holds_less_than_four_times_the_data(tmp_path):
    steps = 400_000
    content = {
        "observations": np.random.rand(steps, 11),
        "actions": np.random.rand(steps, 3),
        "rewards": np.ones(steps),
    }
    path = npz(tmp_path / "log.npz", {name: array.astype("f4") for name, array in content.items()})
    tracemalloc.start()
    write_minari(read(path, time_limit=10_000), tmp_path / "log-v0", "log-v0", None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert path.stat().st_size < peak < 4 * path.stat().st_size


@pytest.mark.parametrize(
    "frame", [table(), table(stored_next=True), table(stored_next=True).assign(next_obs_1=9.0)]
)
def test_an_import_opens_in_minari_and_reads_back_by_id_or_folder(tmp_path, monkeypatch, frame):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    folder, expected = tmp_path / "plant" / "log-v0", transitions(frame)
    counts = write_minari(read(frame), folder, "plant/log-v0", None)
    dataset = minari.load_dataset("plant/log-v0")
    assert (
        dataset.total_steps,
        dataset.total_episodes,
    ) == counts and dataset.spec.dataset_id == "plant/log-v0"
    assert (
        np.concatenate([each.observations[1:] for each in dataset]).tolist()
        == expected["next", "observation"]
    )
    for source in ("plant/log-v0", folder, folder / "data", folder / "data" / "main_data.hdf5"):
        found = transitions(source)
        for key in (
            "observation",
            "action",
            ("next", "observation"),
            ("next", "reward"),
            ("next", "terminated"),
        ):
            assert found[key] == expected[key]
    assert read(folder).observation_names == ["obs_0", "obs_1"] and "total_steps" in repr(dataset[0])
    assert read(folder).spaces == read(frame).spaces and read(folder).actions_from == "file"


def test_minari_episodes_without_a_final_observation_are_named_and_counted(tmp_path):
    seen = spaces.Dict(cell=spaces.Discrete(3), speed=spaces.Box(0, 9, (1,)))
    flags = {"terminations": [False, False], "truncations": [False, True]}
    episodes = [
        EpisodeBuffer(
            observations={"cell": np.arange(count), "speed": np.full((count, 1), 7.0)},
            actions=[0, 1],
            rewards=[1.0, 1.0],
            **flags,
        )
        for count in (3, 2, 3)
    ]
    logs = read(in_minari(tmp_path, episodes, seen, spaces.Discrete(4)))
    assert warned(logs, "final observation: '1'") and summarize(logs)["dropped"] == 1
    assert logs.steps.observations[1].tolist() == [0, 1, 0, 7] and logs.spaces.actions == Actions(choices=4)


def test_a_minari_dataset_never_makes_the_env_that_it_names(tmp_path):
    write_minari(read(table()), folder := tmp_path / "log-v0", "log-v0", None)
    metadata = json.loads((folder / "data" / "metadata.json").read_text())
    del metadata["action_space"]
    (folder / "data" / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="no action_space"):
        read(folder)


def test_load_logs_gives_a_buffer_and_specs_that_the_losses_take():
    with pytest.warns(UserWarning, match="assumed that the actions"):
        logs = load_logs(table(), batch_size=5)
    batch = logs.buffer.sample()
    assert (len(logs.buffer), len(batch), logs.summary["dropped"]) == (8, 5, 2)
    assert BCQLoss.from_specs(logs.observation_spec, logs.action_spec, hidden=[8])(batch)[
        "loss_vae"
    ].isfinite()
    sampler = SliceSampler(slice_len=3)
    paths = load_logs(arrays(table()), batch_size=12, sampler=sampler, action_low=-3, action_high=1)
    batch = paths.buffer.sample()
    assert batch["observation"][:, 1].tolist() == [0.5, 1.5, 2.5] * 4
    assert torch.equal(batch["episode"], batch["observation"][:, 0].long())
    assert PCLLoss.from_specs(paths.observation_spec, paths.action_spec)(batch)["loss_actor"].isfinite()
    with pytest.raises(ValueError, match="the nearest is 'clip_actions'"):
        load_logs(table(), clip=True)


@pytest.fixture
def sample_data():
    if not os.environ.get("OFFPATH_SAMPLE_DATA"):
        pytest.skip("OFFPATH_SAMPLE_DATA does not name a folder of other people's datasets")
    return Path(os.environ["OFFPATH_SAMPLE_DATA"])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("pendulum_v1.1.0.h5", {}, (99_500, 500, 0, 500, -180.5)),
        ("cartpole_v1.1.0.h5", {}, (99_866, 1582, 1448, 134, 63.1)),
        ("expert_data_Hopper-v4.npz", {"task": "Hopper-v5", "clip_actions": True}, (2000, 2, 0, 0, 3717.5)),
        ("minari/D4RL/door/human-v2", {}, (6729, 25, 0, 0, 802.8)),
    ],
)
def test_real_files_give_their_known_figures(sample_data, name, options, expected):
    summary = summarize(read(sample_data / name, **options))
    found = [summary[key] for key in ("steps", "episodes", "terminated", "dropped", "mean_return")]
    assert found == pytest.approx(expected, abs=0.05)


def test_real_files_quirks_are_met(sample_data):
    door, hopper = sample_data / "minari/D4RL/door/human-v2", sample_data / "expert_data_Hopper-v4.npz"
    assert np.abs(read(door).steps.observations).sum(dtype=float) == pytest.approx(93_246.4, abs=0.05)
    assert warned(read(hopper), "--time-limit 1000")
    with pytest.raises(UserError, match="--clip-actions"):
        read(hopper, task="Hopper-v5")
