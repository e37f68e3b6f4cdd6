"""One log in many containers gives one result."""

import json
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from gymnasium import spaces
from minari.cli import app as minari_command
from minari.data_collector import EpisodeBuffer
from typer.testing import CliRunner

from offpath_bench.data.logs.formats.minari_writer import write_minari
from offpath_bench.support.errors import UserError
from tests.bench.logs.samples import arrays, hdf5, in_minari, npz, read, table, transitions, warned

FRAME = table()
EPISODES = [episode for _, episode in FRAME.groupby("episode")]
VECTORS = FRAME[["obs_0", "obs_1"]].to_numpy()
BARE = FRAME.drop(columns=["obs_0", "obs_1"])
NESTED = BARE.assign(obs=[{"a": a, "b": {"c": [b]}} for a, b in VECTORS.tolist()])
STEP_LISTS = [{"steps": each.drop(columns="episode").to_dict("records")} for each in EPISODES]

WRITERS = {
    **{f"log.csv{end}": FRAME.to_csv for end in (".gz", ".bz2", ".xz", ".zip")},
    "log.jsonl": lambda path: NESTED.to_json(path, orient="records", lines=True),
    "log.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "log.json": lambda path: FRAME.to_json(path, orient="records"),
    "arrays.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"), indent=1)),
    "episodes.jsonl": lambda path: path.write_text(
        "\n".join(json.dumps(each.to_dict("list")) for each in EPISODES)
    ),
    "nested.parquet": NESTED.to_parquet,
    "steps.parquet": lambda path: pyarrow.parquet.write_table(pa.Table.from_pylist(STEP_LISTS), path),
    "numpy.csv": BARE.assign(obs=list(VECTORS)).to_csv,
    "lists.csv": BARE.assign(obs=VECTORS.tolist()).to_csv,
    "scalars.csv": BARE.assign(obs=[repr(tuple(each)) for each in VECTORS]).to_csv,
    "wrapped.csv": BARE.assign(obs=[f"array([{a},\n  {b}], dtype=float32)" for a, b in VECTORS]).to_csv,
    "savetxt.txt": lambda path: np.savetxt(path, FRAME.astype(float), header=" ".join(FRAME)),
    "matrices.npz": lambda path: npz(path, arrays(FRAME) | {"observations": VECTORS.reshape(10, 1, 2)}),
    "groups.h5": lambda path: hdf5(
        path,
        {
            f"data/demo_{5 * number}/{name.replace('obs_', 'obs/part')}": cells.to_numpy()
            for number, episode in enumerate(EPISODES)
            for name, cells in episode.drop(columns=["episode", "truncated"]).items()
        },
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_container_gives_the_tables_steps(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert transitions(tmp_path / name) == transitions(FRAME)


def test_nested_cells_in_memory_give_the_tables_steps():
    nested = arrays(FRAME) | {"observations": {"a": VECTORS[:, 0], "b": VECTORS[:, 1]}}
    assert transitions(NESTED) == transitions(nested) == transitions(FRAME)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1. 2. 3.]", "row 5.* most cells there hold 2"),
        ("[1. ...]", "row 5.* shortened"),
        ("[1 x]", "row 5.*'x'"),
    ],
)
def test_a_vector_that_cannot_be_read_is_refused_with_its_row(tmp_path, cell, message):
    BARE.assign(obs=[cell if row == 3 else "[1. 2.]" for row in range(10)]).to_csv(tmp_path / "log.csv")
    with pytest.raises(UserError, match=message):
        read(tmp_path / "log.csv")


@pytest.mark.parametrize("header", [False, True], ids=["no header", "positions as the header"])
def test_columns_without_names_are_named_by_their_positions(tmp_path, header):
    FRAME.set_axis(range(7), axis=1).to_csv(path := tmp_path / "log.csv", header=header, index=False)
    columns = {"observation": ["1", "2"], "action": "3", "reward": "4", "terminated": "5", "episode": "0"}
    assert transitions(path, columns=columns) == transitions(FRAME)
    with pytest.raises(UserError, match="header is missing"):
        read(path)


def in_files(folder, frames):
    for number, frame in enumerate(frames):
        frame.to_csv(folder / f"part-{5 * number}.csv", index=False)
    return folder


@pytest.mark.parametrize(
    "frames",
    [
        pytest.param([each.drop(columns=["episode", "truncated"]) for each in EPISODES], id="one an episode"),
        pytest.param([each.drop(columns="truncated").assign(episode=0) for each in EPISODES], id="own ids"),
        pytest.param([FRAME[:2], FRAME[2:2], FRAME[2:5][list(FRAME)[::-1]], FRAME[5:]], id="split by size"),
        pytest.param([FRAME.assign(step=VECTORS[:, 1])[part::2] for part in (0, 1)], id="dealt out"),
        pytest.param(
            [
                FRAME.assign(step=VECTORS[:, 1]).drop(columns="episode")[part]
                for part in (slice(5), slice(5, 10))
            ],
            id="steps run on",
        ),
    ],
)
def test_several_files_are_one_log(tmp_path, frames):
    found = transitions(in_files(tmp_path, frames))
    assert sorted(zip(*found.values(), strict=True)) == sorted(zip(*transitions(FRAME).values(), strict=True))


def test_a_folder_a_pattern_and_a_list_name_the_same_files(tmp_path):
    in_files(tmp_path, EPISODES)
    (tmp_path / "README.txt").write_text("notes")
    listed = [tmp_path / f"part-{5 * number}.csv" for number in range(4)]
    assert (
        transitions(tmp_path) == transitions(f"{tmp_path}/*.csv") == transitions(listed) == transitions(FRAME)
    )
    assert warned(read(tmp_path), "not read: 'README.txt'")


def test_partitioned_parquet_gets_its_column_back(tmp_path):
    FRAME.rename(columns={"episode": "patient"}).to_parquet(tmp_path, partition_cols=["patient"])
    assert read(tmp_path, columns={"group": "patient"}).steps.groups.tolist() == FRAME["episode"].tolist()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (FRAME.assign(reward=[1, np.nan] * 5), "part-5.csv, row 3, column 'reward' is empty"),
        (
            FRAME.drop(columns="terminated"),
            "part-5.csv: .*the terminated is none; before, it is 'terminated'",
        ),
        (FRAME.assign(obs_0="error"), "'obs_0' holds numbers from part-0.csv, row 2 on, and words elsewhere"),
    ],
)
def test_a_fault_in_one_file_names_it(tmp_path, second, message):
    with pytest.raises(UserError, match=message):
        read(in_files(tmp_path, [FRAME, second]))


@pytest.mark.parametrize(
    "marks",
    [
        {"terminals": FRAME["terminated"], "timeouts": FRAME["truncated"]},
        {"terminal": [True, False, True, False], "indices": [3, 7, 8]},
        {"terminal": [True, False, True, False], "episode_lengths": [3, 4, 1, 2]},
        {"terminals": FRAME["terminated"], "meta/episode_ends": [3, 7, 8, 10]},
    ],
    ids=lambda marks: list(marks)[1],
)
def test_each_episodes_extra_observation_is_its_last_next_one(marks):
    observed = [
        [episode, step + 0.5] for episode, length in enumerate([3, 4, 1, 2]) for step in range(length + 1)
    ]
    source = {"obs": observed, "acts": FRAME["action_0"], "rews": FRAME["reward"], **marks}
    assert transitions(source) == transitions(table(stored_next=True))


def stacked(frame, count):
    return {name: array.reshape(count, -1, *array.shape[1:]) for name, array in arrays(frame).items()}


def test_arrays_over_episodes_or_envs_are_unstacked():
    frame = table([(4, True), (4, False), (4, True)])
    by_episode = stacked(frame, 3)
    by_step = {name: array.swapaxes(0, 1) for name, array in by_episode.items()}
    assert transitions(by_episode) == transitions(by_step) == transitions(frame)


def test_an_axis_of_time_that_the_data_does_not_show_is_asked_for():
    frame = table([(2, True), (3, True), (3, True), (2, True)])
    frame[["obs_0", "obs_1"]] = np.random.default_rng(0).normal(size=(10, 2))
    source = stacked(frame.assign(terminated=np.isin(range(10), [1, 7])), 2)
    with pytest.raises(UserError, match="--time-axis"):
        read(source)
    assert read(source, time_axis=1).steps.lengths.tolist() == [2, 3, 3, 2]


@pytest.mark.parametrize("marks", ["terminals", "episode_lengths"])
def test_stacked_episodes_lose_the_repeats_that_fill_them_up(marks):
    frame = table([(2, True), (6, True), (3, True)])
    rows = [first + min(step, length - 1) for first, length in [(0, 2), (2, 6), (8, 3)] for step in range(6)]
    filled = frame.iloc[rows].reset_index()
    filled.loc[filled["index"].duplicated(), ["reward", "terminated"]] = [0, False]
    source = stacked(filled, 3)
    if marks == "episode_lengths":
        source |= {marks: [2, 6, 3], "terminals": np.zeros((3, 6))}
    assert transitions(source, time_axis=1, ends="terminal") == transitions(frame)


def test_json_rows_of_equal_lists_are_episodes_unless_ids_join_them(tmp_path):
    frame = table([(6, False)] * 2).drop(columns=["terminated", "truncated"])
    for name, size, columns in [("a.jsonl", 6, frame.columns[1:]), ("b.jsonl", 4, frame.columns)]:
        lines = [
            json.dumps(frame[columns][start : start + size].to_dict("list")) for start in range(0, 12, size)
        ]
        (tmp_path / name).write_text("\n".join(lines))
        assert transitions(tmp_path / name) == transitions(frame)


def test_json_may_hold_anything_in_an_ignored_field_and_a_fault_names_its_line(tmp_path):
    records = FRAME.assign(info=[np.nan, "text", {"a": 1}, [1], None] * 2).to_dict("records")
    (path := tmp_path / "log.jsonl").write_text(text := "\n".join(map(json.dumps, records)))
    assert transitions(path) == transitions(FRAME)
    path.write_text(text[:-9])
    with pytest.raises(UserError, match="line 10"):
        read(path)


@pytest.mark.parametrize(
    "extra", [{"episode_ends": [2, 6, 7, 9]}, {"episode_ends": [5, 10]}, {"indices": [4, 5]}]
)
def test_indices_never_overrule_the_flags(extra):
    assert transitions(arrays(FRAME) | extra) == transitions(FRAME)


def test_d3rlpys_format_of_stacked_episodes_is_read(tmp_path):
    frame = table([(3, True), (3, False)])
    own = stacked(frame, 2)
    content = {name: own[name] for name in ("observations", "actions", "rewards")} | {
        "terminated": [True, False]
    }
    path = hdf5(tmp_path / "log.h5", content | {"columns": list(content), "total_size": 2, "version": "2.0"})
    assert transitions(path) == transitions(frame)


def test_the_advice_on_d3rlpys_late_rewards_moves_them(tmp_path):
    old = arrays(table([(4, True)] * 2))
    path = hdf5(
        tmp_path / "log.h5", old | {"episode_terminals": old.pop("terminals"), "discrete_action": False}
    )
    assert warned(read(path), "before d3rlpy 1.1")
    assert read(path, layout="late-reward").steps.rewards.tolist() == [1, 2, 3, 11, 12, 13]


def episode(length, observations=None, actions=None, **more):
    return EpisodeBuffer(
        observations=np.arange(length + 1.0)[:, None] if observations is None else observations,
        actions=np.zeros(length, int) if actions is None else actions,
        rewards=np.ones(length),
        terminations=np.arange(length) == length - 1,
        truncations=np.zeros(length, bool),
        **more,
    )


LINE, TWO = spaces.Box(0, 10**5, (1,), float), spaces.Discrete(2)


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minaris_dict_keeps_the_tasks_order(tmp_path, storage):
    seen = spaces.Dict(OrderedDict(z=LINE, a=spaces.Dict(OrderedDict(y=TWO, b=LINE))))
    values = {"z": np.full((3, 1), 7.0), "a": {"y": np.ones(3, int), "b": np.full((3, 1), 9.0)}}
    folder = in_minari(tmp_path, [episode(2, values)], seen, TWO, data_format=storage)
    assert read(folder).steps.observations[0].tolist() == [7, 0, 1, 9]


@pytest.mark.parametrize("storage", ["arrow", "parquet"])
def test_minaris_long_episodes_are_read_whole(tmp_path, storage):
    folder = in_minari(tmp_path, map(episode, [33_000, 5, 7]), LINE, TWO, data_format=storage)
    steps = read(folder).steps
    assert steps.next_observations[steps.ends].ravel().tolist() == steps.lengths.tolist() == [33_000, 5, 7]


def edit_metadata(folder, **changes):
    path = folder / "data" / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_minari_steps_that_its_metadata_does_not_count_are_warned_of(tmp_path):
    edit_metadata(in_minari(tmp_path, [episode(3)], LINE, TWO), total_steps=9)
    assert warned(read(tmp_path), "3 steps, and its total_steps says 9")


def test_minaris_other_discrete_actions_keep_their_values(tmp_path):
    actions = np.array([[2, 0], [0, 1], [2, 0]])
    logs = read(in_minari(tmp_path, [episode(3, actions=actions)], LINE, spaces.MultiDiscrete([3, 2])))
    assert [logs.encoding.choices[each] for each in logs.steps.actions] == [(2, 0), (0, 1), (2, 0)]


def test_minaris_infos_may_hold_the_masks(tmp_path):
    masks = np.array([[1, 0], [1, 1], [0, 1]])
    folder = in_minari(tmp_path, [episode(2, infos={"action_mask": masks})], LINE, TWO)
    assert (
        read(folder, columns={"action_mask": "infos.action_mask"}).steps.next_action_masks.tolist()
        == masks[1:].tolist()
    )


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ({"env_spec": {}}, []),
        ({"env_spec": {"g": 3.7}}, ["comes from Pendulum-v1 with g=3.7"]),
        (
            {"env_spec": {}, "eval_env_spec": {"max_episode_steps": 9}},
            ["scored in Pendulum-v1 with max_episode"],
        ),
    ],
)
def test_a_task_that_minari_made_otherwise_is_warned_of_after_an_import_too(tmp_path, specs, expected):
    own = episode(2, np.ones((3, 3)), np.zeros((2, 1)))
    folder = in_minari(tmp_path / "a", [own], spaces.Box(-9, 9, (3,), float), spaces.Box(-2, 2, (1,)))
    edit_metadata(
        folder, **{key: gym.make("Pendulum-v1", **each).spec.to_json() for key, each in specs.items()}
    )
    write_minari(read(folder), tmp_path / "b", "b-v0", None)
    for source in (folder, tmp_path / "b"):
        warnings = read(source, task="Pendulum-v1").warnings
        assert [text for text, warning in zip(expected, warnings, strict=True) if text in warning] == expected


def test_minari_lists_an_import(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write_minari(read(FRAME), tmp_path / "log-v0", "log-v0", None)
    assert "log-v0" in CliRunner().invoke(minari_command, ["list", "local"], catch_exceptions=False).stdout
