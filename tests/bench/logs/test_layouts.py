"""Rows that are not steps, found from the data alone, and rows in the order of time."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from offpath_bench.support.errors import UserError
from tests.bench.logs.samples import arrays, read, table, transitions, warned

FLAGS = ["terminated", "truncated"]


def vector_env_log(task, mode, steps=250, **settings):
    """Two envs' rows as they come, and whether each only resets its env."""
    envs = gym.make_vec(task, 2, "sync", {"autoreset_mode": mode}, **settings)
    envs.action_space.seed(0)
    (seen, _), ended, rows = envs.reset(seed=0), [False, False], []
    for _ in range(steps):
        action = envs.action_space.sample()
        after, *outcome, _ = envs.step(action)
        rows += zip((0, 1), seen, action, after, *outcome, ended, strict=True)
        seen, ended = after, (outcome[1] | outcome[2]) & (mode == "NextStep")
    return pd.DataFrame(rows, columns=["env", "obs", "action", "next_obs", "reward", *FLAGS, "resets"])


TASKS = [("CartPole-v1", {}), ("Pendulum-v1", {"max_episode_steps": 30}), ("FrozenLake-v1", {})]


@pytest.mark.parametrize("stored_next", [False, True])
@pytest.mark.parametrize(("task", "settings"), TASKS, ids=[task for task, _ in TASKS])
def test_a_vector_envs_reset_rows_are_left_out(task, settings, stored_next):
    frame, columns = vector_env_log(task, "NextStep", **settings), {"episode": "env"}
    found = transitions(frame if stored_next else frame.drop(columns="next_obs"), columns=columns)
    true = frame[~frame["resets"]].sort_values("env", kind="stable")
    # An env's last row has no row below to tell its next observation.
    true = true[stored_next | true["env"].duplicated(keep="last") | true["terminated"]]
    expected = transitions(true, columns=columns, layout="steps")
    assert (found["observation"], found["next", "reward"]) == (
        expected["observation"],
        expected["next", "reward"],
    )


@pytest.mark.parametrize("stored_next", [False, True])
@pytest.mark.parametrize(("task", "settings"), TASKS, ids=[task for task, _ in TASKS])
def test_an_env_that_resets_within_the_step_loses_no_row(task, settings, stored_next):
    frame = vector_env_log(task, "SameStep", **settings)
    logs = read(frame if stored_next else frame.drop(columns="next_obs"), columns={"episode": "env"})
    assert len(logs.steps.rewards) == len(frame)


def test_first_steps_that_earn_nothing_are_no_resets():
    frame = table([(6, True)] * 12).assign(reward=lambda frame: frame["obs_1"] - 0.5).drop(columns="episode")
    logs = read(frame)
    assert (len(logs.steps.rewards), warned(logs, "autoreset")) == (72, False)


def test_rows_that_may_be_resets_are_named():
    frame = table([(6, True)] * 12).assign(reward=lambda frame: frame["obs_1"] - 0.5).drop(columns="episode")
    frame[["obs_0", "obs_1"]] = np.random.default_rng(0).normal(size=(72, 2))
    assert warned(read(frame), "11 rows after an end have no reward, first row 6")


@pytest.mark.parametrize("filler", [0, np.nan])
def test_a_buffers_unfilled_tail_is_left_out(filler):
    frame = table(stored_next=True).astype(float)
    buffer = frame.reindex(range(30), fill_value=filler)
    assert transitions(buffer) == transitions(arrays(buffer)) == transitions(frame)


def test_zeros_that_are_common_in_the_data_are_steps():
    frame = pd.DataFrame({"state": [0, 0, 0, 1, 0, 0], "action": [0, 0, 1, 1, 0, 0], "reward": 0})
    assert len(read(frame).steps.rewards) == 6


def at_the_goal(flickers=False):
    frame = table([(10, False)] * 4).drop(columns="episode")
    return frame.assign(terminated=(frame["obs_1"] > 6) & ~(flickers & (frame["obs_1"] == 9.5)))


def test_rows_after_a_flag_that_stays_set_are_left_out():
    assert read(at_the_goal()).steps.lengths.tolist() == [7] * 4


@pytest.mark.parametrize("frame", [at_the_goal(flickers=True), at_the_goal().drop(columns="truncated")])
def test_a_flag_that_may_stay_set_is_named_and_the_advice_mends_it(frame):
    assert warned(read(frame), "--layout held-flag")
    assert read(frame, layout="held-flag").steps.lengths.tolist() == [7] * 4


def test_one_step_episodes_of_one_customer_are_no_held_flag():
    frame = table([(5, True)] * 3).assign(terminated=True)
    assert len(read(frame).steps.rewards) == 15


@pytest.mark.parametrize("name", ["episode_starts", "is_first"])
def test_flags_on_first_steps_part_the_episodes(name):
    frame = table().drop(columns=FLAGS).assign(reward=1)
    assert transitions(frame.assign(**{name: frame["obs_1"] == 0.5}).drop(columns="episode")) == transitions(
        frame
    )


def test_a_column_that_is_only_named_like_start_flags_stays_ignored():
    assert read(table().assign(episode_start="2031-01-01")).ignored == ["episode_start"]


@pytest.mark.parametrize("ids", [[], ["episode"]])
def test_done_on_first_steps_is_pointed_out(ids):
    frame = table([(9, False)] * 6).assign(done=lambda frame: frame["obs_1"] == 0.5).drop(columns=FLAGS + ids)
    assert warned(read(frame), "--column episode_start=done")
    assert read(frame, columns={"episode_start": "done"}).steps.lengths.tolist() == [9] * 6


@pytest.mark.parametrize(("step", "layout"), [(0.5, "reset-first"), (5.5, "final-row")])
def test_zeros_in_place_of_an_action_are_pointed_out(step, layout):
    frame = table([(6, True)] * 5).assign(action_0=np.arange(30) + 1.0, reward=1.0)
    frame.loc[frame["obs_1"] == step, ["action_0", "reward"]] = 0
    assert warned(read(frame), f"--layout {layout}")


def test_an_empty_action_within_an_episode_is_no_layout():
    frame = table([(6, True)] * 3)
    frame.loc[8, ["action_0", "reward"]] = np.nan
    with pytest.raises(UserError, match=r"row 8 .*'action_0' is empty.*--missing indicate"):
        read(frame)
    found = transitions(frame, missing="indicate")
    assert found["next", "observation"][7:9] == [[1, 2.5], [1, 4.5]]
    assert np.flatnonzero(found["next", "truncated"]).tolist() == [7]


HOURS = np.r_[0:5, 30:34, 300:306]
DATES = pd.Series(pd.Timestamp("2031-03-01 20:00") + pd.to_timedelta(HOURS, "h"))
CLOCKS = {
    "dates": DATES,
    "with a zone": DATES.dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
    "text with offsets": DATES.dt.tz_localize("UTC").dt.tz_convert("America/New_York").astype(str),
    "day first": DATES.dt.strftime("%d/%m/%Y %H:%M"),
    "month first": DATES.dt.strftime("%m/%d/%y %I:%M %p"),
    "month's name": DATES.dt.strftime("%d %b %Y %H:%M"),
    "nanoseconds": DATES.astype("datetime64[ns]").astype(int),
    "jittered seconds": HOURS + np.random.default_rng(0).uniform(-0.08, 0.08, 15),
}


def plant(clock):
    return pd.DataFrame({"at": clock, "obs": HOURS + 0.5, "action": 1.0, "reward": 1.0})


@pytest.mark.parametrize("name", CLOCKS)
def test_the_time_orders_the_rows_and_cuts_at_gaps(name):
    steps = read(plant(CLOCKS[name]).sample(frac=1, random_state=1), columns={"time": "at"}).steps
    assert (steps.observations.ravel().tolist(), steps.lengths.tolist()) == (
        (HOURS + 0.5).tolist(),
        [5, 4, 6],
    )


def test_a_date_and_a_time_of_day_make_one_time():
    frame = plant(DATES.dt.strftime("%H:%M")).assign(day=DATES.dt.strftime("%d.%m.%Y"))
    assert read(frame, columns={"time": ["day", "at"]}).steps.lengths.tolist() == [5, 4, 6]
    with pytest.raises(UserError, match="Name the date too"):
        read(frame[:5], columns={"time": "at"})


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2031", "01/03/2031", "01/04/2031"], "before or after its month"),
        (["2031-01-01", "soon", "2031-01-03"], "row 1 .*'soon', which is no date"),
        (["2031-01-01", None, "2031-01-03"], "row 1 .*'at' is empty"),
        (["2031-01-01"] * 3, "repeats the time"),
    ],
)
def test_times_that_give_no_order_are_refused(cells, message):
    with pytest.raises(UserError, match=message):
        read(plant(HOURS)[:3].assign(at=cells), columns={"time": "at"})


def test_irregular_visits_are_cut_only_at_the_gap_that_is_given():
    frame = plant(np.cumsum([0, 3, 40, 7, 90, 1, 14, 30, 2, 60, 21, 5, 45, 10, 28]))
    assert read(frame, columns={"time": "at"}).steps.lengths.tolist() == [15]
    assert read(frame, columns={"time": "at"}, max_gap=50).steps.lengths.tolist() == [4, 5, 6]


def test_a_clock_that_starts_anew_never_zips_episodes_together():
    frame = plant(np.tile(np.arange(5) / 10, 3) + np.repeat([0, 0.01, 0.02], 5))
    assert transitions(frame, columns={"time": "at"}) == transitions(frame.assign(episode=np.arange(15) // 5))


@pytest.mark.parametrize("column", [{"timestamp": HOURS + 1.9e9}, {"seen": DATES}])
def test_a_time_without_its_role_is_warned_of_when_it_runs_backwards(column):
    assert warned(read(plant(0).assign(**column).iloc[::-1]), "runs backwards")


def test_a_duration_is_no_time():
    assert not warned(read(table().assign(time_left=np.arange(10)[::-1])), "backwards")


def test_step_numbers_that_fall_are_read_from_the_bottom_up():
    frame = table().assign(step=lambda frame: frame["obs_1"] - 0.5).drop(columns="episode")
    assert transitions(frame.iloc[::-1]) == transitions(frame)


@pytest.mark.parametrize("flags", [["terminated"], []])
def test_episodes_that_overlap_in_time_are_not_zipped_together(flags):
    frame = table([(8, True)] * 4)
    timed = frame.assign(at=frame["obs_1"] * 10 + frame["episode"] * 13)[
        ["obs_0", "obs_1", "action_0", "reward", "at", *flags]
    ]
    assert transitions(timed, columns={"time": "at"}, ends="terminal") == transitions(frame)


@pytest.mark.parametrize(
    "column", [{"timestamp": DATES.dt.strftime("%m/%d/%Y %H:%M")[:5]}, {"elapsed_time": HOURS[:5]}]
)
def test_a_doubtful_time_is_warned_of_when_it_falls_throughout(column):
    assert warned(read(plant(0)[:5].assign(**column).iloc[::-1]), "runs backwards")


def test_dates_written_as_numbers_have_no_gap_between_months():
    frame = plant(pd.date_range("2031-01-25", periods=15).strftime("%Y%m%d").astype(int))
    assert read(frame, columns={"time": "at"}).steps.lengths.tolist() == [15]


@pytest.mark.parametrize("empty", ["action_0", "reward"])
def test_first_rows_that_are_half_empty_ask_for_the_layout(empty):
    frame = table([(4, True)] * 3).assign(reward=1.0)
    frame.loc[frame["obs_1"] == 0.5, empty] = np.nan
    with pytest.raises(UserError, match="--layout reset-first"):
        read(frame, missing="indicate")


def test_episodes_that_start_cold_keep_their_first_steps():
    frame = table([(4, True)] * 12).assign(obs_0=0.0)
    first = frame["obs_1"] == 0.5
    frame = frame.assign(obs_1=np.where(first, 0, 9 - frame["obs_1"] * 2), reward=~first * 1.0)
    assert len(read(frame).steps.rewards) == 48


def test_one_step_episodes_at_the_end_of_the_data_are_no_held_flag():
    assert len(read(table([(2, True)] + [(1, True)] * 20).drop(columns="episode")).steps.rewards) == 22


def test_a_column_named_like_start_flags_yields_to_the_ids():
    assert transitions(table().assign(is_first=np.arange(10) % 3 == 0)) == transitions(table())


def test_a_counted_state_may_rest_at_zero():
    frame = pd.DataFrame({"episode": np.arange(60) // 6, "obs": [0.2, 0.1, 0, 0, 0, 0] * 10, "action": 0})
    assert len(read(frame.assign(reward=-frame["obs"])).steps.rewards) == 60


def test_each_row_may_be_a_decision_of_one_customer_at_any_time():
    frame = plant(HOURS // 2).assign(customer=np.arange(15) % 4)
    steps = read(frame, columns={"time": "at", "group": "customer"}, time_limit=1, ends="terminal").steps
    assert steps.terminated.tolist() == [True] * 15
