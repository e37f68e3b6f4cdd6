"""Where episodes end, what is dropped, and the action space."""

import numpy as np
import pandas as pd
import pytest

from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.sources import read_logs
from offpath_bench.data.logs.summary import summarize
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.spaces import Actions
from tests.bench.logs.samples import read, table, transitions, warned
from tests.bench.support import AIM

FLAGS = ["terminated", "truncated"]


def test_a_cut_off_episode_loses_its_last_row_and_a_terminal_one_does_not():
    found, summary = transitions(table()), summarize(read(table()))
    assert found["observation"] == [
        [0, 0.5],
        [0, 1.5],
        [0, 2.5],
        [1, 0.5],
        [1, 1.5],
        [1, 2.5],
        [2, 0.5],
        [3, 0.5],
    ]
    assert found["next", "observation"] == [
        [0, 1.5],
        [0, 2.5],
        [0, 2.5],
        [1, 1.5],
        [1, 2.5],
        [1, 3.5],
        [2, 0.5],
        [3, 1.5],
    ]
    assert np.ravel(found["next", "reward"]).tolist() == [0, 1, 2, 10, 11, 12, 20, 30]
    assert np.flatnonzero(found["next", "terminated"]).tolist() == [2, 6]
    assert np.flatnonzero(found["next", "truncated"]).tolist() == [5, 7]
    assert np.flatnonzero(found["next", "done"]).tolist() == [2, 5, 6, 7]
    counts = {"steps": 10, "episodes": 4, "terminated": 2, "truncated": 2, "dropped": 2, "transitions": 8}
    assert summary.items() >= (counts | {"mean_return": 130 / 4, "min_length": 1, "max_length": 4}).items()


def test_a_cut_off_episode_of_one_row_leaves_its_neighbours_whole():
    assert transitions(table([(2, True), (1, False), (2, True)]))["observation"] == [
        [0, 0.5],
        [0, 1.5],
        [2, 0.5],
        [2, 1.5],
    ]


@pytest.mark.parametrize("offset", [0, 100])
def test_stored_next_observations_are_used_as_they_are(offset):
    frame = table(stored_next=True)
    frame["next_obs_1"] += offset
    assert transitions(frame)["next", "observation"] == frame.filter(like="next").to_numpy().tolist()
    assert read(frame).steps.lengths.tolist() == [3, 4, 1, 2]
    assert warned(read(frame), "not the following row's") == bool(offset)


def test_only_a_last_row_may_lack_its_next_observation():
    frame = table(stored_next=True)
    frame.loc[frame[FLAGS].any(axis=1), ["next_obs_0", "next_obs_1"]] = np.nan
    assert transitions(frame) == transitions(table())
    frame.loc[4, ["next_obs_0", "next_obs_1"]] = np.nan
    with pytest.raises(UserError, match=r"row 4 .*'next_obs_0' is empty"):
        read(frame)


def test_next_observations_from_after_a_reset_are_pointed_out_and_can_be_left_out():
    frame = table()
    frame[["next_obs_0", "next_obs_1"]] = np.roll(frame[["obs_0", "obs_1"]], -1, axis=0)
    assert warned(read(frame), "--column next_observation=")
    assert transitions(frame, columns={"next_observation": []}) == transitions(table())


def done(frame):
    return frame.assign(done=frame[FLAGS].any(axis=1))


def numbered(frame):
    return frame.assign(step=frame["obs_1"] - 0.5)


@pytest.mark.parametrize(
    "respelled",
    [
        pytest.param(lambda frame: frame.drop(columns="episode"), id="flags alone"),
        pytest.param(lambda frame: frame.drop(columns="truncated"), id="ids for truncated"),
        pytest.param(lambda frame: done(frame).drop(columns=["episode", "truncated"]), id="done, terminated"),
        pytest.param(lambda frame: done(frame).drop(columns=["episode", "terminated"]), id="done, truncated"),
        pytest.param(lambda frame: frame.assign(truncated=done(frame)["done"]), id="terminal wins"),
        pytest.param(lambda frame: numbered(frame).drop(columns=["episode", "truncated"]), id="step numbers"),
        pytest.param(lambda frame: frame.assign(episode=[*"zzzyyyyxww"]), id="ids as text"),
        pytest.param(
            lambda frame: frame.drop(columns="truncated").assign(episode=frame["episode"] % 2),
            id="ids reused",
        ),
        pytest.param(lambda frame: frame.sort_values("obs_1", kind="stable"), id="interleaved"),
        pytest.param(lambda frame: numbered(frame).iloc[[2, 6, 7, 0, 9, 4, 3, 8, 1, 5]], id="shuffled"),
        pytest.param(
            lambda frame: frame.set_index("episode").drop(columns="truncated"), id="ids as the index"
        ),
    ],
)
def test_every_way_of_marking_episodes_gives_the_same_steps(respelled):
    assert transitions(respelled(table())) == transitions(table())


def test_an_unmarked_end_is_found_from_the_next_observations_or_a_missing_row():
    logs = read(table(stored_next=True).drop(columns=["episode", "truncated"]))
    assert logs.steps.lengths.tolist() == [3, 4, 1, 2] and warned(logs, "first at row 6")
    logs = read(numbered(table([(6, True)])).drop(index=2))
    assert logs.steps.lengths.tolist() == [2, 3] and warned(logs, "skips")


def test_a_lone_flag_on_one_step_number_is_a_likely_time_limit():
    frame = done(table([(4, False), (2, True), (4, False)])).drop(columns=["episode", *FLAGS])
    assert warned(read(frame), "--time-limit 4") and read(frame).steps.terminated.sum() == 3
    limited = read(frame, time_limit=4)
    assert np.flatnonzero(limited.steps.terminated).tolist() == [5] and not warned(limited, "time limit")
    assert not warned(read(done(table()).drop(columns=FLAGS)), "time limit")


def test_without_any_mark_the_tasks_time_limit_parts_the_episodes():
    frame = table([(5, False)] * 3).drop(columns=["episode", *FLAGS]).assign(obs_2=7.0, action_0=1.0)
    assert warned(read(frame), "all rows are one episode")
    assert read(frame, task=AIM).steps.lengths.tolist() == [5, 5, 5]
    assert summarize(read(frame))["constant_columns"] == ["obs_2", "action_0"]


def test_whole_numbers_stay_continuous_unless_something_says_otherwise():
    frame = table().assign(action_0=np.arange(10) % 3)
    assert read(frame).spaces.actions == Actions.between([0], [2]) and warned(
        read(frame), "--discrete-actions 3"
    )
    declared = read(frame, discrete_actions=5)
    assert (declared.spaces.actions.choices, declared.steps.actions.dtype, declared.warnings) == (
        5,
        np.int64,
        [],
    )
    needed = read_logs(frame, Reading(), discrete=True)
    assert needed.spaces.actions.choices == 3 and warned(needed, "assumed 3 discrete actions")
    with pytest.raises(UserError, match=r"row 2 .*'action_0' is 2; .* from 0 to 1"):
        read(frame, discrete_actions=2)


def test_each_action_has_its_own_bounds_and_one_past_them_is_refused_or_clipped():
    frame = table().assign(action_1=np.linspace(10, 100, 10))
    assert read(frame).spaces.actions == Actions.between([-3, 10], [0.5, 100])
    bounds = {"action_low": [-5, 0], "action_high": [1, 85]}
    with pytest.raises(UserError, match=r"row 8 .*'action_1' is 90; .*2 of 20 .*--clip-actions"):
        read(frame, **bounds)
    clipped = read(frame, clip_actions=True, **bounds)
    assert clipped.steps.actions[-3:, 1].tolist() == [80, 85, 85] and warned(clipped, "clipped 2 of 20")
    assert frame["action_1"].max() == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "Pendulum-v1"}, "2 columns, and Pendulum-v1's 3"),
        ({"task": "Copy"}, "not from Gymnasium"),
        ({"task": "MountainCar-v0"}, "whole number from 0 to 2"),
        ({"task": "MountainCar-v0", "discrete_actions": 2}, "the options make the actions"),
        ({"action_low": 1, "action_high": 1}, "must lie below"),
        ({"action_low": [0, 0], "action_high": 1}, "a bound has 2 numbers"),
    ],
)
def test_a_space_that_does_not_fit_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        read(table(), **options)


def test_data_with_no_usable_step_is_refused():
    with pytest.raises(UserError, match="no step is left"):
        read(pd.DataFrame({"episode": [0, 1], "obs": [1, 2], "action": [0, 1], "reward": [0, 0]}))


@pytest.mark.parametrize(
    "clock", [10 * np.arange(20), np.tile(np.arange(5) / 50, 4) + np.repeat([0, 0.01], 10)]
)
def test_clock_times_never_join_two_episodes_of_one_id(clock):
    frame = table([(5, False)] * 4).drop(columns=FLAGS)
    assert transitions(frame.assign(episode=frame["episode"] % 2, step=clock)) == transitions(frame)


def test_parallel_envs_with_the_same_episode_numbers_are_refused_until_their_column_is_named():
    frame = table([(3, False)] * 4).drop(columns=FLAGS)
    mixed = numbered(frame).assign(env=frame["episode"] % 2, episode=frame["episode"] // 2)
    mixed = mixed.sort_values(["episode", "step"])
    with pytest.raises(UserError, match="--column episode=env,episode"):
        read(mixed)
    for source in (mixed, mixed.to_dict("list")):
        assert transitions(source, columns={"episode": ["env", "episode"]}) == transitions(frame)


def test_a_given_time_limit_counts_unless_the_data_marks_its_own_cuts():
    frame = table([(5, True)] * 3).drop(columns="episode")
    for each in (frame, frame.assign(terminated=False)):
        steps = read(each, time_limit=5).steps
        assert steps.lengths.tolist() == [5, 5, 5] and not steps.terminated.any()
    assert warned(read(table(), time_limit=3), "not used")
    assert warned(read(frame.drop(columns="truncated"), time_limit=200), "--time-limit 5")


def test_an_ignored_column_that_starts_like_a_role_is_pointed_out():
    assert warned(read(table().assign(obs_speed=1.0, note=1)), "ignored 'obs_speed';")
